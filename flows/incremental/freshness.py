"""How far a workspace is behind its sources, for `status` and the report."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from ...schemas.config.corpus import Corpus
from ...schemas.errors import TextmillError
from ...schemas.sources.listing import list_files
from ...schemas.storage.atomic import read_json
from ...schemas.workspace.artifacts import MANIFEST, Manifest, Part
from ...schemas.workspace.ledger import Ledger, LedgerEntry, stamp_of
from ...schemas.workspace.lineage import Version
from ...schemas.workspace.versions import Versions
from ...schemas.workspace.workspace import MODEL, Workspace, WorkspaceState
from ..models.policy import backlog_of


class _DriftRatio(NamedTuple):
    """A measure of drift, as the ratio of two sums of a stage's counters."""

    name: str
    numerator: tuple[str, ...]
    denominator: tuple[str, ...]


_DRIFT_BY_STAGE = {
    "lines": _DriftRatio(
        "words_outside", numerator=("gaps", "unknown_words"), denominator=("gaps", "words")
    ),
    "shards": _DriftRatio(
        "tokens_per_word", numerator=("training_tokens",), denominator=("training_words",)
    ),
}


def describe_freshness(workspace: Workspace) -> dict[str, Any]:
    """A backlog's `lag` is the age of its oldest item, in seconds."""
    state = workspace.read_state()
    ledger = Ledger.read(workspace.ledger)
    manifests = {
        name: Manifest.read(workspace.root / record.path / MANIFEST)
        for name, record in state.stages.items()
        if record.stage in ("documents", *_DRIFT_BY_STAGE)
    }
    documents = manifests.get("documents")
    return {
        "backlog": _file_backlog(workspace, ledger),
        "set_aside": {path: entry.fault for path, entry in ledger.entries.items() if entry.fault},
        "drift": drift_of(filter(None, manifests.values()), state.generation.kept),
        "models": {
            name: _describe_model(workspace, name, state, ledger, documents)
            for name, record in state.stages.items()
            if record.stage == MODEL
        },
    }


def drift_of(
    manifests: Iterable[Manifest], last_pinned_batch: int | None
) -> dict[str, dict[str, float]]:
    """How well the kept ids fit the text that they came from (`first`), and later text (`new`)."""
    if last_pinned_batch is None:
        return {}
    drift = {}
    for manifest in manifests:
        ratio = _DRIFT_BY_STAGE.get(manifest.stage)
        if not ratio:
            continue
        first = [part for part in manifest.parts if part.batch <= last_pinned_batch]
        values = {}
        for period, parts in (("first", first), ("new", manifest.parts[len(first) :])):
            if total := _sum_counters(parts, ratio.denominator):
                values[period] = _sum_counters(parts, ratio.numerator) / total
        if "new" in values:
            drift[ratio.name] = values
    return drift


def _sum_counters(parts: list[Part], names: tuple[str, ...]) -> int:
    return sum(part.counters.get(name, 0) for part in parts for name in names)


def _file_backlog(workspace: Workspace, ledger: Ledger) -> dict[str, float] | None:
    """The files that are new, changed or deleted. None if the sources cannot be listed."""
    if not ledger.corpus.get("sources"):
        return None
    try:
        paths = list_files(Corpus.model_validate(ledger.corpus), workspace.paths_to_skip(), {})
    except (TextmillError, OSError, ValueError):
        return None
    deleted = ledger.entries.keys() - map(str, paths)
    sizes = []
    change_times = []
    for path in paths:
        with suppress(OSError, TextmillError):
            stamp = stamp_of(path)
            if size := _unread_bytes(stamp, ledger.entries.get(str(path))):
                sizes.append(size)
                change_times.append(stamp[-1] / 1e9)
    return {"files": len(deleted) + len(sizes), "bytes": sum(sizes), "lag": _lag(change_times)}


def _unread_bytes(stamp: list[int], entry: LedgerEntry | None) -> int:
    """A file that has become longer is taken to have been appended to."""
    size = stamp[0]
    if not entry:
        return size
    if entry.stamp[:2] == stamp[:2] and not entry.unfinished:
        return 0
    bytes_read = entry.pieces[-1].end if entry.pieces else 0
    return size - bytes_read if size > bytes_read else size


def _describe_model(
    workspace: Workspace,
    name: str,
    state: WorkspaceState,
    ledger: Ledger,
    documents: Manifest | None,
) -> dict[str, Any]:
    versions = Versions(workspace.root, name)
    backlog = _text_backlog(versions.read(versions.current()), documents, ledger)
    stored = []
    for version in filter(None, map(versions.read, versions.numbers())):
        with suppress(FileNotFoundError):  # a refresh may be removing it
            stored.append(_describe_version(version))
    refusal = state.attempts[name].refusal if name in state.attempts else None
    return {
        "published": versions.current(),
        "backlog": backlog,
        "refusal": refusal or None,
        "versions": stored,
    }


def _text_backlog(
    published: Version | None, documents: Manifest | None, ledger: Ledger
) -> dict[str, float] | None:
    """The text that the published version has not learned from."""
    if not (published and documents and published.lineage.basis.text):
        return None
    basis = published.lineage.basis
    count, size = backlog_of(documents, basis)
    arrivals = [arrival for batch, arrival in ledger.times.items() if int(batch) > basis.batch]
    return {"documents": count, "bytes": size, "lag": _lag(arrivals) if count else 0}


def _describe_version(version: Version) -> dict[str, Any]:
    basis = version.lineage.basis
    return {
        "version": version.number,
        "from": version.lineage.parent,
        "time": basis.time,
        "refusal": basis.refusal or None,
        "metrics": read_json(version.folder / "metrics.json"),
    }


def _lag(times: list[float]) -> float:
    return round(max(0, time.time() - min(times)), 1) if times else 0

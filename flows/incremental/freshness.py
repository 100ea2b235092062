"""How far a workspace is behind its sources, for `status` and the report."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ...schemas.config.corpus import Corpus
from ...schemas.errors import TextmillError
from ...schemas.sources.listing import list_files
from ...schemas.storage.atomic import read_json
from ...schemas.workspace.artifacts import MANIFEST, Manifest, Part
from ...schemas.workspace.ledger import Ledger, stamp_of
from ...schemas.workspace.versions import Versions
from ...schemas.workspace.workspace import MODEL, Workspace, WorkspaceState
from ..models.policy import backlog_of


def describe_freshness(workspace: Workspace) -> dict[str, Any]:
    """Lags are in seconds: how long the oldest of what waits has waited."""
    state, ledger = workspace.read_state(), Ledger.read(workspace.ledger)
    made = {
        name: Manifest.read(workspace.root / record.path / MANIFEST)
        for name, record in state.stages.items()
        if record.stage in ("documents", "lines", "shards")
    }
    models = [name for name, record in state.stages.items() if record.stage == MODEL]
    return {
        "backlog": _waiting(workspace, ledger),
        "set_aside": {path: entry.fault for path, entry in ledger.entries.items() if entry.fault},
        "drift": drift_of(filter(None, made.values()), state.generation.kept),
        "models": {
            name: _model(workspace, name, state, ledger, made.get("documents")) for name in models
        },
    }


def drift_of(made: Iterable[Manifest], batch: int | None) -> dict[str, dict[str, float]]:
    """How well the ids fit the text that they came from, and the text that came after it."""
    found = {}
    for manifest in made if batch is not None else ():
        if measure := _MEASURES.get(manifest.stage):
            name, above, below = measure
            first = [part for part in manifest.parts if part.batch <= (batch or 0)]
            ages = {"first": first, "new": manifest.parts[len(first) :]}
            sizes = {age: _sum(parts, below) for age, parts in ages.items()}
            if sizes["new"]:
                found[name] = {a: _sum(ages[a], above) / size for a, size in sizes.items() if size}
    return found


_MEASURES = {
    "lines": ("words_outside", ("gaps", "unknown_words"), ("gaps", "words")),
    "shards": ("tokens_per_word", ("training_tokens",), ("training_words",)),
}


def _sum(parts: list[Part], names: tuple[str, ...]) -> int:
    return sum(part.counters.get(name, 0) for part in parts for name in names)


def _waiting(workspace: Workspace, ledger: Ledger) -> dict[str, float] | None:
    """The files that are not taken in as they are now. None if the sources are out of reach."""
    if not ledger.corpus.get("sources"):
        return None
    try:
        listed = list_files(Corpus.model_validate(ledger.corpus), workspace.not_sources(), {})
    except (TextmillError, OSError, ValueError):
        return None
    sizes, times = [0] * len(ledger.entries.keys() - map(str, listed)), []
    for path in listed:
        with suppress(OSError, TextmillError):
            stamp, entry = stamp_of(path), ledger.entries.get(str(path))
            if stamp[0] and not (entry and entry.stamp[:2] == stamp[:2] and not entry.unfinished):
                taken = entry.pieces[-1].end if entry and entry.pieces else 0
                sizes.append(stamp[0] - taken if stamp[0] > taken else stamp[0])
                times.append(stamp[-1] / 1e9)
    return {"files": len(sizes), "bytes": sum(sizes), "lag": _since(times)}


def _model(
    workspace: Workspace,
    name: str,
    state: WorkspaceState,
    ledger: Ledger,
    documents: Manifest | None,
) -> dict[str, Any]:
    """Its backlog is the text that the published version has not learned from."""
    versions = Versions(workspace.root, name)
    published, backlog, listed = versions.read(versions.current()), None, []
    if published and documents and published.lineage.basis.text:
        count, size = backlog_of(documents, basis := published.lineage.basis)
        times = [found for batch, found in ledger.times.items() if int(batch) > basis.batch]
        backlog = {"documents": count, "bytes": size, "lag": _since(times if count else [])}
    for version in filter(None, map(versions.read, versions.numbers())):
        with suppress(FileNotFoundError):  # a refresh may be removing it
            basis, metrics = version.lineage.basis, read_json(version.folder / "metrics.json")
            about = {"version": version.number, "from": version.lineage.parent, "time": basis.time}
            listed.append(about | {"refusal": basis.refusal or None, "metrics": metrics})
    refusal = state.attempts[name].refusal if name in state.attempts else None
    about = {"published": versions.current(), "backlog": backlog, "refusal": refusal or None}
    return about | {"versions": listed}


def _since(times: list[float]) -> float:
    return round(max(0, time.time() - min(times)), 1) if times else 0

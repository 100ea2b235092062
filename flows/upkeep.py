"""`textmill rollback` and `textmill clean`."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ..schemas.artifacts import MANIFEST, Manifest
from ..schemas.errors import TextmillError
from ..schemas.ledger import Ledger
from ..schemas.places import children, locate, relative, remove_folder
from ..schemas.versions import Versions, find_model
from ..schemas.workspace import MODEL, State, Workspace
from .report import write_report
from .sweeping import Freed, files_under, sweep

Say = Callable[[str], None]


class Cleaned(NamedTuple):
    freed: Freed
    excluded: int
    learned: dict[str, list[str]]  # by `NAME@N`, the excluded ids that it has learned from
    keeps_pieces: bool  # a kept tokenizer may have come from their text


def roll_back(model: str, say: Say) -> tuple[int | None, int]:
    """The numbers that were published before and are now. Without `@N`, the last good one."""
    place = locate(model)
    name, at, number = place.name.rpartition("@")
    name, wanted = (name, int(number)) if at and number.isdecimal() else (place.name, None)
    versions = Versions(place.parent.parent, name)
    if wanted is not None or not versions.numbers():
        find_model(place)
    if place.parent.name != "models" or not versions.numbers():
        raise TextmillError(f"{model} is in no workspace. Name WORKSPACE/models/NAME.")
    workspace = Workspace.existing(place.parent.parent)
    with workspace.locked(say):
        before = versions.current()
        wanted = wanted or _last_good(versions, before or 0, name)
        path = relative(versions.path(wanted), workspace.root)
        found, published = workspace.manifest(path), versions.read(before)
        with workspace.changing_state() as state:
            if published:  # so that the same text does not undo this
                given = state.last_given(name, published)
                state.attempts[name] = given.model_copy(update={"time": time.time(), "refusal": ""})
            if record := state.stages.get(name):
                about = {"key": found.key, "settings": found.settings, "inputs": found.inputs}
                state.stages[name] = record.model_copy(update=about | {"path": path})
        versions.publish(wanted)
        write_report(workspace)
    return before, wanted


def _last_good(versions: Versions, current: int, name: str) -> int:
    for number in (n for n in reversed(versions.numbers()) if n < current):
        version = versions.read(number)
        if version and not version.lineage.basis.refusal:
            return number
        if not version and Manifest.read(versions.path(number) / MANIFEST):
            return number
    known = ", ".join(map(str, versions.numbers()))
    raise TextmillError(f"{name} has no good version before {current}. It has: {known}.")


def clean(workspace: Workspace, say: Say) -> Cleaned:
    with workspace.locked(say):
        with workspace.changing_state() as state:
            _forget_outdated(state)
        freed = [sweep(workspace), *_remove_checkpoints(workspace)]
        write_report(workspace)
        excluded = Ledger.read(workspace.ledger).excluded
        learned = _learned(workspace, excluded) if excluded else {}
    has_pieces = any(folder.name.startswith(("tok", "lex")) for folder in children(workspace.ids))
    total = Freed(*map(sum, zip(*freed, strict=True)))
    return Cleaned(total, len(excluded), learned, bool(excluded) and has_pieces)


def _forget_outdated(state: State) -> None:
    """Those that were made of an earlier artifact, whose text may have to go."""
    stages = state.stages
    while True:
        paths = {record.path for record in stages.values()}
        outdated = [
            name
            for name, record in stages.items()
            if record.stage != MODEL
            and any(p.startswith("data/") and p not in paths for p in record.input_paths.values())
        ]
        if not outdated:
            return
        for name in outdated:
            del stages[name]


def _remove_checkpoints(workspace: Workspace) -> list[Freed]:
    """A model's latest stay, since a stopped or a longer training goes on from them."""
    freed = []
    for model in children(workspace.training):
        runs = {run: [*files_under(run).values()] for run in children(model)}
        by_age = sorted(runs, key=lambda run: max((s.st_mtime_ns for s in runs[run]), default=0))
        for run in by_age[:-1]:
            remove_folder(run)
            freed.append(Freed(len(runs[run]), sum(stat.st_size for stat in runs[run])))
    return freed


def _learned(workspace: Workspace, excluded: list[str]) -> dict[str, list[str]]:
    from .provenance import learned_from

    found = {}
    for name in sorted(folder.name for folder in children(workspace.root / "versions")):
        versions = Versions(workspace.root, name)
        for number in versions.numbers():
            version = Manifest.read(versions.path(number) / MANIFEST)
            if version and (ids := learned_from(version, excluded)):
                found[f"{name}@{number}"] = ids
    return found

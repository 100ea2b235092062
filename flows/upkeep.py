"""`textmill rollback` and `textmill clean`."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ..schemas.artifacts import MANIFEST, Manifest
from ..schemas.corpus import UNMATCHED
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
    excluded: int | None  # documents, if any id is excluded
    learned: dict[str, list[str]]  # by `NAME@N`, the excluded ids that it has learned from
    remarks: list[str]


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


def clean(workspace: Workspace, say: Say, has_just_run: bool = False) -> Cleaned:
    """If its recipe `has_just_run`, the ids of the stages that are out of date are of no use."""
    with workspace.locked(say):
        with workspace.changing_state() as state:
            _forget_outdated(state)
            identities = state.generation.identities
            idle = {n: identities[n] for n in identities.keys() - state.stages.keys()}
            for name in idle if has_just_run else ():
                del identities[name]
        freed = [sweep(workspace), *_remove_checkpoints(workspace)]
        write_report(workspace)
        excluded = Ledger.read(workspace.ledger).excluded
        learned = _learned(workspace, excluded) if excluded else {}
    read, kept = state.stages.get("documents"), {folder.name for folder in children(workspace.ids)}
    remarks = [note for note in (read.notes if read else ()) if note.startswith(UNMATCHED)]
    if any(name.startswith(("tokenizer", "lexicon")) for name in kept):
        remarks.append("The kept tokenizer may have pieces of it, until `textmill run --rebuild`.")
    if any(name.startswith(("words", "phrases")) for name in kept & {*idle.values()}):
        remarks.append("A kept vocabulary may have words of it, until `textmill clean RECIPE`.")
    found = read.counters.get("excluded", 0) if read else 0
    total = Freed(*map(sum, zip(*freed, strict=True)))
    return Cleaned(total, found if excluded else None, learned, remarks)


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

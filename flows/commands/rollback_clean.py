"""`textmill rollback` and `textmill clean`."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ...schemas.config.corpus import UNMATCHED
from ...schemas.errors import TextmillError
from ...schemas.storage.paths import children, locate, relative
from ...schemas.workspace.artifacts import MANIFEST, Manifest
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.ownership import remove_training, training_files
from ...schemas.workspace.versions import Versions, find_model
from ...schemas.workspace.workspace import Workspace, WorkspaceState
from ..engine.cleanup import Freed, remove_versions, sweep
from ..incremental.provenance import excluded_in
from ..report.report import write_report

Say = Callable[[str], None]


class Cleaned(NamedTuple):
    freed: Freed
    excluded: int | None  # documents, if any id is excluded
    learned: dict[str, list[str]]  # by `NAME@N`, the excluded ids that it has learned from
    published: list[str]  # those of them that had to stay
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
        before, ledger = versions.current(), Ledger.read(workspace.ledger)
        wanted = wanted or _last_good(versions, before or 0, name, ledger)
        path = relative(versions.path(wanted), workspace.root)
        found, published = workspace.manifest(path), versions.read(before)
        if wanted != before and excluded_in(found, ledger):
            raise TextmillError(
                f"Version {wanted} of {name} has learned from excluded text, so it cannot be "
                "published. `textmill clean` removes it."
            )
        with workspace.changing_state() as state:
            _lower_the_bar(state, name, versions, wanted)
            if published:  # so that the same text does not undo this
                given = state.last_given(name, published)
                state.attempts[name] = given.model_copy(update={"time": time.time(), "refusal": ""})
            if record := state.stages.get(name):
                about = {"key": found.key, "settings": found.settings, "inputs": found.inputs}
                state.stages[name] = record.model_copy(update=about | {"path": path})
        versions.publish(wanted)
        write_report(workspace)
    return before, wanted


def _last_good(versions: Versions, current: int, name: str, ledger: Ledger) -> int:
    barred = []
    for number in (n for n in reversed(versions.numbers()) if n < current):
        version, manifest = versions.read(number), Manifest.read(versions.path(number) / MANIFEST)
        if manifest and excluded_in(manifest, ledger):
            barred.append(str(number))
        elif manifest and not (version and version.lineage.basis.refusal):
            return number
    known = ", ".join(map(str, versions.numbers()))
    why = f" These have learned from excluded text: {', '.join(barred)}." if barred else ""
    raise TextmillError(f"{name} has no good version before {current}. It has: {known}.{why}")


def _lower_the_bar(state: WorkspaceState, name: str, versions: Versions, wanted: int) -> None:
    """The gate must not hold later versions to one that the user has turned down."""
    if not (gate := state.gates.get(name)) or wanted == versions.current():
        return
    version = versions.read(wanted)
    if gate.best > wanted or not version or version.lineage.basis.refusal:
        gate.best, gate.task_best = wanted, {}
    gate.size = 0


def clean(workspace: Workspace, say: Say, has_just_run: bool = False) -> Cleaned:
    """If its recipe `has_just_run`, the ids of the stages that are out of date are of no use."""
    with workspace.locked(say):
        with workspace.changing_state() as state:
            state.forget_outdated()
            identities = state.generation.identities
            for name in identities.keys() - state.stages.keys() if has_just_run else ():
                del identities[name]
        ledger = Ledger.read(workspace.ledger)
        learned, published, freed = _remove_learners(workspace, ledger)
        models = {version.partition("@")[0] for version in learned}
        freed += [sweep(workspace), *_remove_checkpoints(workspace, models)]
        write_report(workspace)
    read = state.stages.get("documents")
    remarks = [note for note in (read.notes if read else ()) if note.startswith(UNMATCHED)]
    found = read.counters.get("excluded", 0) if read else 0
    total = Freed(*map(sum, zip(*freed, strict=True)))
    return Cleaned(total, found if ledger.excluded else None, learned, published, remarks)


def _remove_learners(
    workspace: Workspace, ledger: Ledger
) -> tuple[dict[str, list[str]], list[str], list[Freed]]:
    """The versions that have learned from excluded text go, but for a published one."""
    learned, published, freed = {}, [], []
    for name in sorted(folder.name for folder in children(workspace.root / "versions")):
        versions = Versions(workspace.root, name)
        for number in versions.numbers() if ledger.excluded else ():
            version = Manifest.read(versions.path(number) / MANIFEST)
            if not (version and (ids := excluded_in(version, ledger))):
                continue
            learned[f"{name}@{number}"] = ids
            if number == versions.current():
                published.append(f"{name}@{number}")
                continue
            sizes = [file.size for file in version.parts[0].files.values()]
            freed.append(Freed(len(sizes), sum(sizes)))
            remove_versions(workspace, name, [number])
    return learned, published, freed


def _remove_checkpoints(workspace: Workspace, all_of: set[str]) -> list[Freed]:
    """A model's latest stay, since a stopped or a longer training goes on from them.

    Those of the models in `all_of` may have learned from excluded text, and all go.
    """
    freed = []
    for model in children(workspace.training):
        runs = {run: [*training_files(run).values()] for run in children(model)}
        runs = {run: stats for run, stats in runs.items() if stats}
        by_age = sorted(runs, key=lambda run: max(stat.st_mtime_ns for stat in runs[run]))
        for run in by_age if model.name in all_of else by_age[:-1]:
            remove_training(run)
            freed.append(Freed(len(runs[run]), sum(stat.st_size for stat in runs[run])))
    return freed

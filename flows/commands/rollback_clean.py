"""`textmill rollback` and `textmill clean`."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ...schemas.config.corpus import UNMATCHED_IDS_NOTE
from ...schemas.errors import TextmillError
from ...schemas.storage.paths import children, locate, relative_path
from ...schemas.workspace.artifacts import MANIFEST, Manifest
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.ownership import remove_training, training_files
from ...schemas.workspace.versions import Versions, find_model
from ...schemas.workspace.workspace import Workspace, WorkspaceState
from ..engine.cleanup import Freed, remove_versions, sweep
from ..incremental.provenance import excluded_in
from ..report.report import write_report
from ..sharing.registry import follow

Say = Callable[[str], None]


class CleanResult(NamedTuple):
    freed: Freed
    excluded: int | None  # the number of excluded documents, or None if no id is excluded
    learned: dict[str, list[str]]  # the excluded ids that each version, as `NAME@N`, was trained on
    published: list[str]  # those versions that were kept because they are published
    remarks: list[str]


def roll_back(model: str, say: Say) -> tuple[int | None, int]:
    """Publishes version N of `NAME@N`, or the last good version of `NAME`.

    Returns the numbers of the version that was published before, and of the one that is now.
    """
    path = locate(model)
    name, number = _split_version(path.name)
    versions = Versions(path.parent.parent, name)
    if number is not None or not versions.numbers():
        find_model(path)  # it explains what is missing
    if path.parent.name != "models" or not versions.numbers():
        raise TextmillError(f"{model} is not in a workspace. Name WORKSPACE/models/NAME.")

    workspace = Workspace.existing(path.parent.parent)
    with workspace.locked(say):
        previous = versions.current()
        ledger = Ledger.read(workspace.ledger)
        number = number or _last_good_version(versions, previous or 0, name, ledger)
        version_path = relative_path(versions.path(number), workspace.root)
        manifest = workspace.manifest(version_path)
        if number != previous and excluded_in(manifest, ledger):
            raise TextmillError(
                f"Version {number} of {name} has learned from excluded text, so it cannot be "
                "published. `textmill clean` removes it."
            )
        replaced = versions.read(previous)
        with workspace.updating_state() as state:
            _reset_gate(state, name, versions, number)
            if replaced:  # so that a refresh on the same text does not undo the rollback
                attempt = state.last_training_inputs(name, replaced)
                state.attempts[name] = attempt.model_copy(
                    update={"time": time.time(), "refusal": ""}
                )
            if record := state.stages.get(name):
                state.stages[name] = record.model_copy(
                    update={
                        "key": manifest.key,
                        "settings": manifest.settings,
                        "inputs": manifest.inputs,
                        "path": version_path,
                    }
                )
        versions.publish(number)
        write_report(workspace)
        if moved := follow(workspace, name):
            say(moved)
    return previous, number


def _split_version(model: str) -> tuple[str, int | None]:
    name, separator, number = model.rpartition("@")
    if separator and number.isdecimal():
        return name, int(number)
    return model, None


def _last_good_version(versions: Versions, current: int, name: str, ledger: Ledger) -> int:
    """A good version was not refused by the gate, and not trained on excluded text."""
    tainted = []
    for number in reversed(versions.numbers()):
        if number >= current:
            continue
        version = versions.read(number)
        manifest = Manifest.read(versions.path(number) / MANIFEST)
        was_refused = version and version.lineage.basis.refusal
        if manifest and excluded_in(manifest, ledger):
            tainted.append(str(number))
        elif manifest and not was_refused:
            return number
    existing = ", ".join(map(str, versions.numbers()))
    message = f"{name} has no good version before {current}. It has: {existing}."
    if tainted:
        message += f" These have learned from excluded text: {', '.join(tainted)}."
    raise TextmillError(message)


def _reset_gate(state: WorkspaceState, name: str, versions: Versions, number: int) -> None:
    """The gate must not compare later versions with one that the user has rolled back."""
    gate = state.gates.get(name)
    if not gate or number == versions.current():
        return
    version = versions.read(number)
    if gate.best > number or not version or version.lineage.basis.refusal:
        gate.best = number
        gate.task_best = {}
    gate.size = 0


def clean(workspace: Workspace, say: Say, has_just_run: bool = False) -> CleanResult:
    """If the recipe `has_just_run`, the pinned ids of outdated stages are forgotten too."""
    with workspace.locked(say):
        with workspace.updating_state() as state:
            state.forget_outdated()
            if has_just_run:
                identities = state.generation.identities
                for name in identities.keys() - state.stages.keys():
                    del identities[name]
        ledger = Ledger.read(workspace.ledger)
        learned, published, freed = _remove_tainted_versions(workspace, ledger)
        tainted_models = {version.partition("@")[0] for version in learned}
        freed.append(sweep(workspace))
        freed += _remove_checkpoints(workspace, tainted_models)
        write_report(workspace)

    documents = state.stages.get("documents")
    notes = documents.notes if documents else []
    excluded = documents.counters.get("excluded", 0) if documents else 0
    return CleanResult(
        freed=Freed(sum(part.files for part in freed), sum(part.bytes for part in freed)),
        excluded=excluded if ledger.excluded else None,
        learned=learned,
        published=published,
        remarks=[note for note in notes if note.startswith(UNMATCHED_IDS_NOTE)],
    )


def _remove_tainted_versions(
    workspace: Workspace, ledger: Ledger
) -> tuple[dict[str, list[str]], list[str], list[Freed]]:
    """Removes the versions that were trained on excluded text, unless they are published."""
    learned: dict[str, list[str]] = {}
    published: list[str] = []
    freed: list[Freed] = []
    if not ledger.excluded:
        return learned, published, freed
    for name in sorted(folder.name for folder in children(workspace.root / "versions")):
        versions = Versions(workspace.root, name)
        for number in versions.numbers():
            manifest = Manifest.read(versions.path(number) / MANIFEST)
            if not manifest:
                continue
            ids = excluded_in(manifest, ledger)
            if not ids:
                continue
            learned[f"{name}@{number}"] = ids
            if number == versions.current():
                published.append(f"{name}@{number}")
                continue
            sizes = [file.size for file in manifest.parts[0].files.values()]
            freed.append(Freed(len(sizes), sum(sizes)))
            remove_versions(workspace, name, [number])
    return learned, published, freed


def _remove_checkpoints(workspace: Workspace, tainted_models: set[str]) -> list[Freed]:
    """Keeps each model's latest checkpoints, from which a stopped or longer training resumes.

    Those of `tainted_models` may have been trained on excluded text, so all of them are removed.
    """
    freed = []
    for model in children(workspace.training):
        runs = {run: list(training_files(run).values()) for run in children(model)}
        runs = {run: stats for run, stats in runs.items() if stats}
        by_age = sorted(runs, key=lambda run: max(stat.st_mtime_ns for stat in runs[run]))
        unneeded = by_age if model.name in tainted_models else by_age[:-1]
        for run in unneeded:
            remove_training(run)
            freed.append(Freed(len(runs[run]), sum(stat.st_size for stat in runs[run])))
    return freed

"""The ids of a generation. Once a refresh keeps them, `ids/` has copies of its own."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

from ..schemas.artifacts import MANIFEST, File, Manifest, Part, fingerprint
from ..schemas.errors import TextmillError
from ..schemas.ledger import Ledger
from ..schemas.places import Place, children, remove_folder
from ..schemas.workspace import Generation, Workspace
from .stages import INIT, STAGES, WHOLE, Node

# No setting makes these number anything otherwise.
_UNCONDITIONAL = ("entities", "mentions")
ROOT = "root"


class Ids:
    def __init__(self, workspace: Workspace, are_kept: bool):
        self._workspace, self._are_kept = workspace, are_kept
        self._identities: dict[Node, str] = {}
        self._has_turned = False
        self.roots: dict[Node, str] = {}

    def identify(self, node: Node, settings: dict[str, Any], made: dict[Node, Manifest]) -> None:
        """Stages with one identity have the same ids, whatever their names and their text."""
        above = [
            self._identities.get(n) for s, n in node.upstream.items() if s not in _UNCONDITIONAL
        ]
        given = (
            made[node.needs[INIT]].parts[0].only("tokenizer.json") if INIT in node.needs else None
        )
        terms = () if node.stage in _UNCONDITIONAL else (settings, [*filter(None, above)], given)
        self._identities[node] = f"{node.stage}-{fingerprint(*terms)}"

    def kept(self, node: Node) -> tuple[Place, Manifest] | None:
        if not (self._are_kept and node.ids):
            return None
        folder = self._workspace.ids / self._identities[node]
        if pin := Manifest.read(folder / MANIFEST):
            return folder, pin
        if (folder / MANIFEST).exists():
            raise TextmillError(
                f"{folder} has lost some of this generation's ids. Restore it, or start a new "
                "generation with `textmill run --rebuild`."
            )
        return None

    def note(self, node: Node, made: Manifest) -> str:
        pin = self.kept(node)
        self.roots[node] = pin[1].inputs[ROOT] if pin else digest_of(made, node.ids)
        return self.roots[node]

    def keep(self, node: Node, made: Manifest) -> tuple[Place, Manifest] | None:
        """Copies ids that are new or appended. Gives the copy, if there is one."""
        pin = self.kept(node)
        if self._are_kept and not (
            pin and digest_of(pin[1], node.ids) == digest_of(made, node.ids)
        ):
            _copy(
                made, node.ids, self.note(node, made), self._workspace.ids / self._identities[node]
            )
        return self.kept(node)

    def take(self, node: Node, made: Manifest, generation: Generation) -> None:
        """Makes a stage's ids the generation's."""
        self.keep(node, made)
        identity, root = self._identities[node], self.note(node, made)
        differs = generation.pins.get(node.name, root) != root and node.stage != "mentions"
        if differs and not self._has_turned:
            generation.number, self._has_turned = generation.number + 1, True
        generation.pins[node.name], generation.identities[node.name] = root, identity

    def start_anew(self) -> None:
        with self._workspace.changing_state() as state:
            if state.generation.kept is not None:
                state.generation = Generation(number=state.generation.number + 1)
            state.attempts = {}
        remove_folder(self._workspace.ids)


def keep_ids(workspace: Workspace) -> None:
    """From now on the workspace keeps those that it has. Any that it lacks, once they are made."""
    with workspace.changing_state() as state:
        if state.generation.kept is not None:
            return
        remove_folder(workspace.ids)
        for name, identity in state.generation.identities.items():
            record = state.stages.get(name)
            if record and (made := Manifest.read(workspace.root / record.path / MANIFEST)):
                ids = STAGES[record.stage].ids
                if any(name.startswith(ids) for name in made.parts[0].files):
                    _copy(made, ids, digest_of(made, ids), workspace.ids / identity)
        state.generation.kept = Ledger.read(workspace.ledger).batches or 1


def digest_of(made: Manifest, ids: tuple[str, ...]) -> str:
    return fingerprint(_files_of(made, ids))


def _files_of(made: Manifest, ids: tuple[str, ...]) -> dict[str, File]:
    return {name: file for name, file in made.parts[0].files.items() if name.startswith(ids)}


def _copy(made: Manifest, ids: tuple[str, ...], root: str, folder: Place) -> None:
    def copy(file: File) -> File:
        place = folder / f"{file.checksum}{PurePath(file.path.partition('?')[0]).suffix}"
        return File.write(place, partial(shutil.copyfile, file.local()), sync=True)

    files = {name: copy(file) for name, file in _files_of(made, ids).items()}
    part = replace(made.parts[0], files=files) if ids == WHOLE else Part(files=files)
    Manifest(made.stage, made.key, made.settings, {ROOT: root}, [part]).write(folder / MANIFEST)
    wanted = {file.path for file in files.values()} | {str(folder / MANIFEST)}
    for place in (place for place in children(folder) if str(place) not in wanted):
        place.unlink(missing_ok=True)

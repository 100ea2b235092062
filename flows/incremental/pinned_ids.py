"""The ids of a generation. Once a refresh keeps them, `ids/` has copies of its own."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import read_json
from ...schemas.storage.paths import Location, children
from ...schemas.workspace.artifacts import MANIFEST, File, Manifest, Part, fingerprint
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.ownership import listed_files, remove_files, remove_listed
from ...schemas.workspace.versions import Versions
from ...schemas.workspace.workspace import (
    IDS_PROVENANCE,
    MODEL,
    Generation,
    Workspace,
    WorkspaceState,
)
from ..engine.stages import INIT, STAGES, WHOLE, Node

# No setting makes these number anything otherwise.
_UNCONDITIONAL = ("entities", "mentions")
ROOT = "root"


class Ids:
    def __init__(self, workspace: Workspace, are_kept: bool, made: dict[Node, Manifest]):
        self._workspace, self._are_kept, self._made = workspace, are_kept, made
        self._identities: dict[Node, str] = {}
        self._has_turned = False
        self.roots: dict[Node, str] = {}

    def identify(self, node: Node, settings: dict[str, Any], made: dict[Node, Manifest]) -> None:
        """Stages with one identity have the same ids, whatever their names and their text."""
        above = [
            self._identities.get(n) for s, n in node.upstream.items() if s not in _UNCONDITIONAL
        ]
        given = _tokenizer_of(made[node.needs[INIT]]) if INIT in node.needs else None
        terms = () if node.stage in _UNCONDITIONAL else (settings, [*filter(None, above)], given)
        self._identities[node] = f"{node.stage}-{fingerprint(*terms)}"

    def kept(self, node: Node) -> tuple[Location, Manifest] | None:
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

    def keep(self, node: Node, made: Manifest) -> tuple[Location, Manifest] | None:
        """Copies ids that are new or appended. Gives the copy, if there is one."""
        pin = self.kept(node)
        if self._are_kept and not (
            pin and digest_of(pin[1], node.ids) == digest_of(made, node.ids)
        ):
            if documents := node.upstream.get("documents"):
                _note_provenance(self._workspace, self._made[documents])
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


def _tokenizer_of(init: Manifest) -> Part:
    """Its configuration counts only where it gives a language model's own start and end."""
    part = init.parts[0]
    if "eos_token" in read_json(part.files["tokenizer_config.json"].local()):
        return part.only("tokenizer.json", "tokenizer_config.json")
    return part.only("tokenizer.json")


def start_generation(workspace: Workspace, kept: int | None = None) -> None:
    """Drops the kept ids. With `kept`, the last batch so far, the new ones are kept in turn."""
    with workspace.changing_state() as state:
        if state.generation.kept is not None:
            state.generation = Generation(number=state.generation.number + 1, kept=kept)
        state.attempts = {}
        _remove_ids(workspace, state)


def keep_ids(workspace: Workspace) -> None:
    """From now on the workspace keeps those that it has. Any that it lacks, once they are made."""
    with workspace.changing_state() as state:
        if state.generation.kept is not None:
            return
        _remove_ids(workspace, state)
        for name, identity in state.generation.identities.items():
            record = state.stages.get(name)
            if record and (made := Manifest.read(workspace.root / record.path / MANIFEST)):
                ids = STAGES[record.stage].ids
                if any(name.startswith(ids) for name in made.parts[0].files):
                    _copy(made, ids, digest_of(made, ids), workspace.ids / identity)
        state.generation.kept = Ledger.read(workspace.ledger).batches or 1


def require_provenance(workspace: Workspace) -> None:
    """Ids that have just been kept came from today's documents, or from the published models'."""
    state = workspace.read_state()
    if state.generation.kept is None or (workspace.ids / IDS_PROVENANCE / MANIFEST).exists():
        return
    models = [name for name, record in state.stages.items() if record.stage == MODEL]
    histories = (Versions(workspace.root, name) for name in models)
    published = filter(None, (versions.read(versions.current()) for versions in histories))
    if state.generation.identities:
        manifests = [version.manifest for version in published]
        _note_provenance(workspace, workspace.current("documents"), manifests)


def ids_have_excluded_text(workspace: Workspace, ledger: Ledger) -> bool:
    """A tokenizer or a vocabulary may spell out words of any document that it was derived from."""
    if not (
        ledger.excluded and (found := Manifest.read(workspace.ids / IDS_PROVENANCE / MANIFEST))
    ):
        return False
    from .provenance import excluded_in

    return bool(excluded_in(found, ledger))


def _note_provenance(
    workspace: Workspace, documents: Manifest | None, models: Sequence[Manifest] = ()
) -> None:
    from .provenance import extend_provenance

    extend_provenance(workspace.ids / IDS_PROVENANCE, documents, models)


def _remove_ids(workspace: Workspace, state: WorkspaceState) -> None:
    """The gate's examples stay, since the published models are still to be judged on them."""
    folders = sorted(children(workspace.ids), key=lambda folder: folder.name == IDS_PROVENANCE)
    for folder in folders:
        if folder.name not in state.held_out_folders():
            remove_listed(folder)


def digest_of(made: Manifest, ids: tuple[str, ...]) -> str:
    return fingerprint(_files_of(made, ids))


def _files_of(made: Manifest, ids: tuple[str, ...]) -> dict[str, File]:
    return {name: file for name, file in made.parts[0].files.items() if name.startswith(ids)}


def _copy(made: Manifest, ids: tuple[str, ...], root: str, folder: Location) -> None:
    def copy(file: File) -> File:
        place = folder / f"{file.checksum}{PurePath(file.path.partition('?')[0]).suffix}"
        return File.write(place, partial(shutil.copyfile, file.local()), sync=True)

    before = listed_files(folder)
    files = {name: copy(file) for name, file in _files_of(made, ids).items()}
    part = replace(made.parts[0], files=files) if ids == WHOLE else Part(files=files)
    Manifest(made.stage, made.key, made.settings, {ROOT: root}, [part]).write(folder / MANIFEST)
    wanted = {file.path for file in files.values()} | {str(folder / MANIFEST)}
    remove_files((place for place in before if str(place) not in wanted), folder)

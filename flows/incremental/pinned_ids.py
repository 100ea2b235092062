"""The ids of a generation: its vocabularies, tokenizers and entity numbers.

A model's weights refer to them, so a model can be continued only while they stay. Once a refresh
has pinned them, the workspace's `ids/` folder has copies that outlive the stages' artifacts.
"""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import read_json
from ...schemas.storage.paths import Location, children
from ...schemas.workspace.artifacts import MANIFEST, File, Manifest, Part, fingerprint
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.ownership import manifest_files, remove_files, remove_manifest_files
from ...schemas.workspace.versions import Versions
from ...schemas.workspace.workspace import (
    IDS_PROVENANCE,
    MODEL,
    Generation,
    Workspace,
    WorkspaceState,
)
from ..graph.nodes import ALL_FILES, DOCUMENTS, INIT, Artifact, Node
from ..graph.stages import STAGES

# No setting changes how these stages number things.
_INDEPENDENT_OF_SETTINGS = ("entities", "mentions")
# Among a pinned copy's inputs: the digest of its ids as they were first derived.
ROOT = "root"


class PinnedIds:
    def __init__(self, workspace: Workspace, are_pinned: bool, artifacts: Mapping[Node, Artifact]):
        """Unless the ids `are_pinned`, this run derives them anew, and only notes their digests."""
        self._workspace = workspace
        self._are_pinned = are_pinned
        self._artifacts = artifacts
        self._identities: dict[Node, str] = {}  # the name of each one's folder in `ids/`
        self._has_counted_generation = False
        self.roots: dict[Node, str] = {}

    def identify(self, node: Node, settings: dict[str, Any]) -> None:
        """Stages with one identity have the same ids, whatever their names and their text."""
        if node.stage in _INDEPENDENT_OF_SETTINGS:
            self._identities[node] = f"{node.stage}-{fingerprint()}"
            return
        upstream = [
            self._identities[other]
            for stage, other in node.upstream.items()
            if stage not in _INDEPENDENT_OF_SETTINGS and other in self._identities
        ]
        init = node.needs.get(INIT)
        tokenizer = _tokenizer_files(self._artifacts[init].manifest) if init else None
        self._identities[node] = f"{node.stage}-{fingerprint(settings, upstream, tokenizer)}"

    def pinned(self, node: Node) -> Artifact | None:
        """The generation's copy of this stage's ids, if it has one."""
        if not (self._are_pinned and node.ids):
            return None
        folder = self._folder_of(node)
        if manifest := Manifest.read(folder / MANIFEST):
            return Artifact(folder, manifest)
        if (folder / MANIFEST).exists():
            raise TextmillError(
                f"{folder} has lost some of this generation's ids. Restore it, or start a new "
                "generation with `textmill run --rebuild`."
            )
        return None

    def note_root(self, node: Node, built: Manifest) -> str:
        pinned = self.pinned(node)
        self.roots[node] = pinned.manifest.inputs[ROOT] if pinned else ids_digest(built, node.ids)
        return self.roots[node]

    def pin(self, node: Node, built: Manifest) -> Artifact | None:
        """Copies ids that are new or have grown. Gives the copy, if ids are pinned."""
        if not self._are_pinned:
            return None
        pinned = self.pinned(node)
        if pinned and ids_digest(pinned.manifest, node.ids) == ids_digest(built, node.ids):
            return pinned
        if documents := node.upstream.get(DOCUMENTS):
            _note_provenance(self._workspace, self._artifacts[documents].manifest)
        _copy_ids(built, node.ids, self.note_root(node, built), self._folder_of(node))
        return self.pinned(node)

    def adopt(self, node: Node, built: Manifest, generation: Generation) -> None:
        """Makes a stage's ids the generation's. A run that changes any counts one generation."""
        self.pin(node, built)
        root = self.note_root(node, built)
        has_changed = generation.pins.get(node.name, root) != root and node.stage != "mentions"
        if has_changed and not self._has_counted_generation:
            generation.number += 1
            self._has_counted_generation = True
        generation.pins[node.name] = root
        generation.identities[node.name] = self._identities[node]

    def _folder_of(self, node: Node) -> Location:
        return self._workspace.ids / self._identities[node]


def _tokenizer_files(init: Manifest) -> Part:
    """Its configuration counts only where it gives a language model's own start and end."""
    part = init.parts[0]
    if "eos_token" in read_json(part.files["tokenizer_config.json"].local()):
        return part.only("tokenizer.json", "tokenizer_config.json")
    return part.only("tokenizer.json")


def start_generation(workspace: Workspace, kept: int | None = None) -> None:
    """Drops the pinned ids. With `kept`, the last batch so far, the new ones are pinned in turn."""
    with workspace.updating_state() as state:
        if state.generation.kept is not None:
            state.generation = Generation(number=state.generation.number + 1, kept=kept)
        state.attempts = {}
        _remove_ids(workspace, state)


def pin_ids(workspace: Workspace) -> None:
    """Pins the ids that the workspace has. Those that it lacks are pinned once they are made."""
    with workspace.updating_state() as state:
        if state.generation.kept is not None:
            return
        _remove_ids(workspace, state)
        for name, identity in state.generation.identities.items():
            record = state.stages.get(name)
            built = Manifest.read(workspace.root / record.path / MANIFEST) if record else None
            if not (record and built):
                continue
            prefixes = STAGES[record.stage].ids
            if _id_files(built, prefixes):
                _copy_ids(built, prefixes, ids_digest(built, prefixes), workspace.ids / identity)
        state.generation.kept = Ledger.read(workspace.ledger).batches or 1


def ensure_ids_provenance(workspace: Workspace) -> None:
    """Ids that have just been pinned came from today's documents, or from the published models'."""
    state = workspace.read_state()
    if state.generation.kept is None or not state.generation.identities:
        return
    if (workspace.ids / IDS_PROVENANCE / MANIFEST).exists():
        return
    published = []
    for name, record in state.stages.items():
        versions = Versions(workspace.root, name)
        version = versions.read(versions.current()) if record.stage == MODEL else None
        if version:
            published.append(version.manifest)
    _note_provenance(workspace, workspace.current(DOCUMENTS), published)


def ids_have_excluded_text(workspace: Workspace, ledger: Ledger) -> bool:
    """A tokenizer or a vocabulary may spell out words of any document that it was derived from."""
    provenance = Manifest.read(workspace.ids / IDS_PROVENANCE / MANIFEST)
    if not (ledger.excluded and provenance):
        return False
    from .provenance import excluded_in

    return bool(excluded_in(provenance, ledger))


def ids_digest(manifest: Manifest, prefixes: tuple[str, ...]) -> str:
    return fingerprint(_id_files(manifest, prefixes))


def _id_files(manifest: Manifest, prefixes: tuple[str, ...]) -> dict[str, File]:
    files = manifest.parts[0].files
    return {name: file for name, file in files.items() if name.startswith(prefixes)}


def _note_provenance(
    workspace: Workspace, documents: Manifest | None, models: Sequence[Manifest] = ()
) -> None:
    from .provenance import extend_provenance

    extend_provenance(workspace.ids / IDS_PROVENANCE, documents, models)


def _remove_ids(workspace: Workspace, state: WorkspaceState) -> None:
    """The gate's examples stay, since the published models are still to be judged on them.

    The provenance goes last, so that no ids are left without it.
    """
    folders = sorted(children(workspace.ids), key=lambda folder: folder.name == IDS_PROVENANCE)
    for folder in folders:
        if folder.name not in state.held_out_folders():
            remove_manifest_files(folder)


def _copy_ids(built: Manifest, prefixes: tuple[str, ...], root: str, folder: Location) -> None:
    """Files are named for their content, so the old copy is whole until the manifest is written."""

    def copy(file: File) -> File:
        suffix = PurePath(file.path.partition("?")[0]).suffix
        write = partial(shutil.copyfile, file.local())
        return File.write(folder / f"{file.checksum}{suffix}", write, sync=True)

    old_paths = manifest_files(folder)
    files = {name: copy(file) for name, file in _id_files(built, prefixes).items()}
    part = replace(built.parts[0], files=files) if prefixes == ALL_FILES else Part(files=files)
    Manifest(built.stage, built.key, built.settings, {ROOT: root}, [part]).write(folder / MANIFEST)
    in_use = {file.path for file in files.values()} | {str(folder / MANIFEST)}
    remove_files((path for path in old_paths if str(path) not in in_use), folder)

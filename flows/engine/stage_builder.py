"""A data stage's way from its key to its artifact."""

import re
from dataclasses import replace
from typing import Any

from ...schemas.config.knowledge import COLUMNS
from ...schemas.config.recipe import Recipe
from ...schemas.config.refresh import Kept
from ...schemas.config.tasks import SPLITS, LabelSettings
from ...schemas.config.tokens import Init
from ...schemas.errors import TextmillError, explaining_a_full_disk
from ...schemas.plugins import code_digest, is_reference
from ...schemas.sources.file_segments import content_of
from ...schemas.sources.knowledge_files import list_tables
from ...schemas.sources.listing import files_at
from ...schemas.storage.paths import Location, children
from ...schemas.workspace.artifacts import MANIFEST, STAGE_VERSIONS, Manifest, fingerprint
from ...schemas.workspace.ledger import UnreadableFile
from ...schemas.workspace.ownership import KEY
from ...schemas.workspace.workspace import Workspace, WorkspaceState
from ..hub.init_checkpoints import Start
from ..incremental.pinned_ids import Ids, digest_of
from ..incremental.source_changes import Intake
from .backend import Backend
from .stages import FETCHED, INIT, LABELS, WHOLE, Node

# Files count by their content, and those of the corpus are in the ledger.
_PATHS = {"sources", "exclude", "exclude_files", *COLUMNS}
_VOCABULARIES, _LAYERED = ("words", "phrases"), ("words", "cooccurrence")
_KEPT = "kept ids"
_BLOCK = re.compile(rf"block-{KEY}-\d+\.lz4")


class DataStages:
    def __init__(
        self, recipe: Recipe, workspace: Workspace, nodes: list[Node], starts: dict[Init, Start]
    ):
        self._recipe, self._workspace, self._starts = recipe, workspace, starts
        self._nodes, self._word_lists = nodes, _digests_of_word_lists(recipe)
        self._list_tables()

    def look_around(
        self, intake: Intake, ids: Ids, state: WorkspaceState, kept: int | None
    ) -> None:
        self._intake, self._ids, self._state, self._batch = intake, ids, state, kept
        self._list_tables()

    @property
    def knowledge(self) -> str:
        """A digest of all that the user says of it."""
        return fingerprint([*self.tables.values()], self._recipe.knowledge)

    def describe(self, node: Node, made: dict[Node, Manifest]) -> Manifest:
        inputs = {stage: made[need].content for stage, need in node.needs.items()}
        if node.stage in FETCHED:
            inputs = {"checkpoint": self._starts[node.settings[INIT]].digest}
        if node.stage == LABELS:
            inputs = {"files": _digest_of_labels(node.settings["settings"])}
        settings = {}
        for name, group in self._settings_of(node).items():
            fields = group.model_dump(
                mode="json", exclude={*SPLITS} if node.stage == LABELS else _PATHS
            )
            settings |= {f"{name}.{k}" if k in settings else k: v for k, v in fields.items()}
        settings |= {key: digest for key, digest in self._word_lists.items() if key in settings}
        settings |= _code_settings(node)
        if node.tables:
            inputs["files"] = fingerprint(self.tables[node])
        if not inputs:
            inputs = {"sources": fingerprint(self._intake.files)}
            if (ledger := self._intake.ledger).excluded:
                inputs["excluded"] = fingerprint(ledger.excluded, ledger.excluded_texts)
        if node.ids:
            self._ids.identify(node, settings, made)
        if kept := self._kept(node, made):
            inputs |= {_KEPT: digest_of(pin[1], node.ids)} if (pin := self._ids.kept(node)) else {}
            settings |= {"grow": True} if kept.grow else {}
            settings |= {"layers_after": kept.batch} if node.stage == "cooccurrence" else {}
        key = fingerprint(node.stage, STAGE_VERSIONS[node.stage], settings, inputs)
        return Manifest(node.stage, key, settings, inputs, [])

    def find(self, node: Node, wanted: Manifest) -> tuple[Location, Manifest] | None:
        pin = self._ids.kept(node)
        if pin and node.ids == WHOLE:
            return pin
        keys = [wanted.key]
        if pin:  # what has just derived or appended those ids would only make them again
            inputs = {name: digest for name, digest in wanted.inputs.items() if name != _KEPT}
            for record in (r for r in self._state.stages.values() if r.stage == node.stage):
                own = {name: digest for name, digest in record.inputs.items() if name != _KEPT}
                terms = node.stage, STAGE_VERSIONS[node.stage], wanted.settings, record.inputs
                keys += [record.key] * (own == inputs and fingerprint(*terms) == record.key)
        for key in reversed(keys):
            found = Manifest.read((folder := self._workspace.data / node.stage / key) / MANIFEST)
            if found and (key == wanted.key or digest_of(found, node.ids) == wanted.inputs[_KEPT]):
                return folder, found
        return None

    def build(
        self, node: Node, wanted: Manifest, made: dict[Node, Manifest], backend: Backend
    ) -> tuple[Location, Manifest]:
        built = self._build(node, wanted, made, backend)
        return (node.ids == WHOLE and self._ids.keep(node, built[1])) or built

    def read_documents(
        self, node: Node, found: tuple[Location, Manifest] | None, backend: Backend, rebuilds: bool
    ) -> tuple[Location, Manifest]:
        """Runs the stage again after each thing that it finds out. Finished work is reused."""
        intake = self._intake
        while True:
            if not found:
                self._require_readable_files(node)
                sources = intake.arguments()
                try:
                    found = self._build(node, self.describe(node, {}), {}, backend, sources)
                except TextmillError as error:
                    if not intake.set_aside(error):
                        raise
            if found and not intake.revise(found[1], self._batch is not None, rebuilds):
                return found
            found = self.find(node, self.describe(node, {}))

    def _require_readable_files(self, node: Node) -> None:
        """The last good text of an unreadable file has been through the steps of its own time."""
        last = self._state.stages.get("documents")
        if not last or last.settings.get("code") == _code_settings(node).get("code"):
            return
        for file in self._intake.files:
            if isinstance(file, UnreadableFile):
                raise TextmillError(
                    f"corpus.steps or their code have changed, and {file.path} cannot be read "
                    "again. Mend it, or take it out of the sources."
                )

    def _build(
        self,
        node: Node,
        wanted: Manifest,
        made: dict[Node, Manifest],
        backend: Backend,
        sources: dict[str, Any] | None = None,
    ) -> tuple[Location, Manifest]:
        from ...transforms.engine.store import Store

        store = Store(self._workspace.data, wanted.key)
        folder = self._workspace.data / node.stage / wanted.key
        if node.stage in FETCHED:
            with explaining_a_full_disk(folder):
                parts = [self._starts[node.settings[INIT]].bring(folder)]
        elif node.stage == LABELS:
            from ...transforms.text.labelled.splits import write_splits

            parts = [write_splits(node.settings["settings"], folder)]
        else:
            given: dict[str, Any] = {"kept": kept} if (kept := self._kept(node, made)) else {}
            if node.tables:
                given["files"] = self.tables[node]
            elif sources:
                given = self._settings_of(node) | sources
            inputs = [made[need].parts for need in node.needs.values()]
            parts = backend.run_stage(node.transform(store=store, **given), inputs)
        manifest = replace(wanted, parts=parts, receipts=sorted(store.used))
        manifest.write(folder / MANIFEST)
        if node.stage == "documents":  # the copies of large files, excluded text and all
            for block in (place for place in children(folder) if _BLOCK.fullmatch(place.name)):
                block.unlink(missing_ok=True)
        return folder, manifest

    def _settings_of(self, node: Node) -> dict[str, Any]:
        if node.stage != "documents":
            return node.settings
        share = {"validation": self._intake.corpus.validation}
        return {"corpus": node.settings["corpus"].model_copy(update=share)}

    def _kept(self, node: Node, made: dict[Node, Manifest]) -> Kept | None:
        """For a stage that extends the generation's ids, or counts its later batches apart."""
        if self._batch is None or node.ids == WHOLE:
            return None
        if pin := self._ids.kept(node):
            grow = node.stage in _VOCABULARIES and self._recipe.refresh.grow
            return Kept(self._batch, pin[1].parts[0], grow)
        parts = (part for need in node.needs.values() for part in made[need].parts)
        has_later = node.stage in _LAYERED and any(part.batch > self._batch for part in parts)
        return Kept(self._batch) if has_later else None

    def _list_tables(self) -> None:
        nodes = (node for node in self._nodes if node.tables)
        self.tables = {node: list_tables(self._recipe.knowledge, *node.tables) for node in nodes}


def _code_settings(node: Node) -> dict[str, Any]:
    """The user's code and the steps' options count by a digest, since settings are published."""
    if node.stage == LABELS and is_reference(node.settings["settings"].kind):
        return {"code": code_digest(node.settings["settings"].kind)}
    if node.stage != "documents":
        return {}
    corpus = node.settings["corpus"]
    if not (corpus.steps or corpus.references):
        return {}
    digests = [code_digest(reference) for reference in corpus.references]
    return {
        "steps": [step.step for step in corpus.steps],
        "code": fingerprint(corpus.steps, digests),
    }


def _digest_of_labels(how: LabelSettings) -> str:
    """A file's name counts too, since it says how the file is read."""
    from ...transforms.text.labelled.tools.class_labels import info_beside

    def digest(given: Any) -> Any:
        if not isinstance(given, list):
            return given
        files = [file for path in given for file in files_at(path, (), "tasks")]
        return [
            (file.name, content_of(file))
            for file in [*files, *filter(None, map(info_beside, files))]
        ]

    return fingerprint([digest(getattr(how, split)) for split in SPLITS])


def _digests_of_word_lists(recipe: Recipe) -> dict[str, str]:
    named = {
        key: paths for key in ("dictionary", "stop_words") if (paths := getattr(recipe.words, key))
    }
    if not named:
        return {}
    from ...transforms.text.words.word_lists import read_words

    return {key: fingerprint(read_words(paths, key)) for key, paths in named.items()}

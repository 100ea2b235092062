"""Works out a data stage's key, and whether a stored artifact can be reused for it."""

from typing import Any

from ...schemas.config.corpus import Corpus
from ...schemas.config.knowledge import KNOWLEDGE_COLUMNS
from ...schemas.config.labels import LabelSettings, RetrievalFiles
from ...schemas.config.refresh import KeptIds
from ...schemas.config.settings import Settings
from ...schemas.plugins import code_digest, is_reference
from ...schemas.sources.file_segments import content_id
from ...schemas.workspace.artifacts import MANIFEST, STAGE_VERSIONS, Manifest, fingerprint
from ..graph.nodes import (
    ALL_FILES,
    APPLIED,
    DOCUMENTS,
    FETCHED,
    INIT,
    LABELS,
    OUTPUTS,
    Artifact,
    Node,
    NodePlan,
)
from ..incremental.pinned_ids import ids_digest
from ..outputs.applied import applied_model
from .context import RunContext

# These settings name files, which count by their content and not by their paths.
_PATH_KEYS = {"sources", "exclude", "exclude_files", *KNOWLEDGE_COLUMNS}
# With `refresh.grow`, these append new words to the kept ids.
_VOCABULARIES = ("words", "phrases")
# These count the text after the kept batch in layers of its own.
_LAYERED = ("words", "cooccurrence")
# The input that stands for the generation's ids.
_KEPT_IDS = "kept ids"


def plan_stage(run: RunContext, node: Node) -> NodePlan:
    wanted = _wanted_manifest(run, node)
    return NodePlan(node, wanted, _reusable_artifact(run, node, wanted))


def settings_groups(run: RunContext, node: Node) -> dict[str, Settings]:
    """The node's own, with the share that `validation: auto` has come to."""
    if node.stage != DOCUMENTS:
        return node.settings
    share = run.sources.corpus.validation
    return {"corpus": node.settings["corpus"].model_copy(update={"validation": share})}


def kept_ids_argument(run: RunContext, node: Node) -> KeptIds | None:
    """For a stage that extends the generation's ids, or that counts later batches apart."""
    if run.last_pinned_batch is None or node.ids == ALL_FILES:
        return None
    if pinned := run.ids.pinned(node):
        grows = node.stage in _VOCABULARIES and run.recipe.refresh.grow
        return KeptIds(run.last_pinned_batch, pinned.manifest.parts[0], grows)
    if node.stage not in _LAYERED:
        return None
    parts = (part for need in node.needs.values() for part in run.manifest_of(need).parts)
    has_later_text = any(part.batch > run.last_pinned_batch for part in parts)
    return KeptIds(run.last_pinned_batch) if has_later_text else None


def code_settings(node: Node) -> dict[str, Any]:
    """The user's code and the steps' options count by a digest, since settings are published."""
    if node.stage == LABELS:
        kind = node.setting("settings").kind
        return {"code": code_digest(kind)} if is_reference(kind) else {}
    if node.stage != DOCUMENTS:
        return {}
    corpus: Corpus = node.setting("corpus")
    if not (corpus.steps or corpus.references):
        return {}
    names = [step.step for step in corpus.steps]
    return {"steps": names, "code": fingerprint(corpus.steps, corpus.code_digests())}


def _wanted_manifest(run: RunContext, node: Node) -> Manifest:
    inputs = _input_digests(run, node)
    settings = _flat_settings(run, node)
    if node.ids:
        run.ids.identify(node, settings)
    if kept := kept_ids_argument(run, node):
        if pinned := run.ids.pinned(node):
            inputs[_KEPT_IDS] = ids_digest(pinned.manifest, node.ids)
        if kept.grow:
            settings["grow"] = True
        if node.stage == "cooccurrence":
            settings["layers_after"] = kept.batch
    return Manifest(node.stage, _key(node, settings, inputs), settings, inputs, [])


def _key(node: Node, settings: dict[str, Any], inputs: dict[str, str]) -> str:
    return fingerprint(node.stage, STAGE_VERSIONS[node.stage], settings, inputs)


def _reusable_artifact(run: RunContext, node: Node, wanted: Manifest) -> Artifact | None:
    """The rules for reuse. The first that gives an intact artifact holds."""
    pinned = run.ids.pinned(node)

    # 1. A stage that a generation keeps whole, such as the tokenizer, never changes within it.
    if pinned and node.ids == ALL_FILES:
        return pinned

    # 2. An artifact that itself derived or extended the kept ids would only be made again, though
    #    its key has other ids or none among its inputs.
    if pinned:
        for key in reversed(_keys_apart_from_ids(run, node, wanted)):
            artifact = _read_artifact(run, node, key)
            if artifact and ids_digest(artifact.manifest, node.ids) == wanted.inputs[_KEPT_IDS]:
                return artifact

    # 3. An artifact with the same key has the same settings and inputs.
    return _read_artifact(run, node, wanted.key)


def _keys_apart_from_ids(run: RunContext, node: Node, wanted: Manifest) -> list[str]:
    """The keys of the current artifacts that differ from `wanted` in their kept ids at most."""

    def without_ids(inputs: dict[str, str]) -> dict[str, str]:
        return {name: digest for name, digest in inputs.items() if name != _KEPT_IDS}

    keys = []
    for record in run.state.stages.values():
        if record.stage != node.stage:
            continue
        has_same_inputs = without_ids(record.inputs) == without_ids(wanted.inputs)
        has_same_settings = record.key == _key(node, wanted.settings, record.inputs)
        if has_same_inputs and has_same_settings:
            keys.append(record.key)
    return keys


def _read_artifact(run: RunContext, node: Node, key: str) -> Artifact | None:
    folder = run.workspace.data / node.stage / key
    manifest = Manifest.read(folder / MANIFEST)
    return Artifact(folder, manifest) if manifest else None


def _input_digests(run: RunContext, node: Node) -> dict[str, str]:
    if node.stage in FETCHED:
        return {"checkpoint": run.options.feed.checkpoints[node.setting(INIT)].digest}
    if node.stage == LABELS:
        settings = node.setting("settings")
        inputs = {"files": _labelled_files_digest(settings)}
        ledger = run.sources.ledger
        if isinstance(settings, RetrievalFiles) and ledger.excluded:
            inputs["excluded"] = fingerprint(ledger.excluded, ledger.excluded_texts)
        return inputs
    if node.stage == DOCUMENTS:
        inputs = {"sources": fingerprint(run.sources.files)}
        ledger = run.sources.ledger
        if ledger.excluded:
            inputs["excluded"] = fingerprint(ledger.excluded, ledger.excluded_texts)
        return inputs
    inputs = {name: run.manifest_of(need).content for name, need in node.needs.items()}
    if node.stage == OUTPUTS:
        inputs[APPLIED] = applied_model(run, node).content
    if node.tables:
        inputs["files"] = fingerprint(run.tables[node])
    return inputs


def _flat_settings(run: RunContext, node: Node) -> dict[str, Any]:
    """The keys of all its groups. One that an earlier group has too gets its group's name."""
    path_keys = set(node.setting("settings").file_keys) if node.stage == LABELS else _PATH_KEYS
    settings: dict[str, Any] = {}
    for group_name, group in settings_groups(run, node).items():
        for key, value in group.model_dump(mode="json", exclude=path_keys).items():
            settings[f"{group_name}.{key}" if key in settings else key] = value
    for key, digest in run.checked.word_list_digests.items():
        if key in settings:
            settings[key] = digest
    return settings | code_settings(node)


def _labelled_files_digest(settings: LabelSettings) -> str:
    """A file's name counts too, since it says how the file is read."""
    from ...transforms.text.labelled.examples import files_read_for

    def digest(split: list[str] | float | None) -> object:
        if not isinstance(split, list):  # a share of the training examples, or none
            return split
        return [(file.name, content_id(file)) for file in files_read_for(split)]

    return fingerprint([digest(getattr(settings, split)) for split in settings.file_keys])

"""Works out a model's key, and whether a stored version can be reused for it."""

from collections.abc import Iterator
from typing import Any

from ...schemas.config.recipe import Recipe
from ...schemas.config.refresh import Refresh
from ...schemas.config.settings import ModelSettings
from ...schemas.workspace.artifacts import MANIFEST, Manifest, fingerprint
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.lineage import LINEAGE
from ...schemas.workspace.workspace import MODEL
from ...trainers.methods import plugin_record
from ..engine.context import RunContext
from ..graph.nodes import BASELINE, Artifact, Node
from .policy import Action, Decision

_WORD_KEYS = {"split", "lowercase", "unknown", "language"}


def learning_settings(model: ModelSettings, recipe: Recipe) -> dict[str, Any]:
    """Those of the model's own settings that change what it learns."""
    settings = model.model_dump(mode="json", exclude=set(model.unhashed_keys))
    if group_size := getattr(model, "group_size", 0):
        settings["micro_batch"] = group_size  # the name that it has in stored keys
    if not settings.get("plain_encoder"):
        settings.pop("plain_encoder", None)
    settings.pop("fill", None)  # It counts through the masks, and so only where it has an effect.
    return settings | {"seed": recipe.seed} | plugin_record(model)


def key_settings(run: RunContext, node: Node) -> dict[str, Any]:
    """All settings that are part of the model's key, with those from elsewhere in the recipe."""
    model, recipe = node.model, run.recipe
    settings = learning_settings(model, recipe)
    if node.is_task:
        return settings | {"method": model.method_name}
    if settings.get("init") and node.has_words:
        settings["init"] = run.checked.init_vector_digests[settings["init"]]
    elif settings.get("init"):  # the checkpoint brings its own architecture
        architecture = getattr(model, "architecture", ())
        settings = {key: value for key, value in settings.items() if key not in architecture}
    if recipe.corpus.weights:
        settings["weights"] = list(recipe.corpus.weights.values())
    if node.has_words:
        settings["normalize"] = recipe.corpus.normalize
        settings["words"] = recipe.resolved_words.model_dump(include=_WORD_KEYS)
    return settings


def wanted_manifest(run: RunContext, node: Node, decision: Decision) -> Manifest:
    """Evaluation files and a baseline are among the inputs, but are no part of the key."""
    last = decision.last
    if last and decision.action is Action.KEEP:
        key, settings, inputs = last.manifest.key, last.manifest.settings, last.manifest.inputs
    else:
        settings = key_settings(run, node)
        inputs = {name: run.manifest_of(need).content for name, need in node.needs.items()}
        if last and decision.action is Action.CONTINUE:
            settings["refresh"] = run.recipe.refresh.model_dump(include=Refresh.keyed)
            inputs["last"] = last.manifest.content
        keyed_inputs = {name: digest for name, digest in inputs.items() if name != BASELINE}
        key = fingerprint(node.method.version, settings, keyed_inputs)
    if node.has_words:
        inputs = inputs | {"evaluation": fingerprint(run.checked.word_tests)}
    return Manifest(MODEL, key, settings, inputs, [])


def reusable_version(
    run: RunContext, node: Node, wanted: Manifest, decision: Decision
) -> Artifact | None:
    """A version with these weights, which was also scored on the same files."""
    for version in versions_with_key(run, node, wanted.key, decision):
        manifest = version.manifest
        if manifest.inputs == wanted.inputs and LINEAGE in manifest.parts[0].files:
            return version
    return None


def versions_with_key(
    run: RunContext, node: Node, key: str, decision: Decision
) -> Iterator[Artifact]:
    """The published one comes first, and then the newest.

    A version that has learned from excluded text counts only if the model is to be kept.
    """
    versions = run.versions_of(node.name)
    current = decision.last.number if decision.last else versions.current()
    for number in sorted(versions.numbers(), key=lambda number: (number != current, -number)):
        folder = versions.path(number)
        manifest = Manifest.read(folder / MANIFEST)
        if not manifest or manifest.key != key:
            continue
        # Read anew, since a watcher may have taken in an exclusion during this run.
        ledger = Ledger.read(run.workspace.ledger)
        if decision.action is Action.KEEP or not has_excluded_text(manifest, ledger):
            yield Artifact(folder, manifest)


def has_excluded_text(version: Manifest, ledger: Ledger) -> bool:
    if not ledger.excluded:
        return False
    from ..incremental.provenance import excluded_in

    return bool(excluded_in(version, ledger))

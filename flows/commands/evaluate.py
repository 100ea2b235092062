"""`textmill evaluate` and `textmill link`. How a model is scored depends on what it can do."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...schemas.errors import TextmillError
from ...schemas.lazy import resolve
from ...schemas.storage.paths import locate
from ...schemas.workspace.workspace import Workspace
from ...trainers.loading import load, load_linker
from ...transforms.text.knowledge.base import KnowledgeBase
from ..cli.printing import print_json, print_table
from ..graph.nodes import RERANKER
from ..report.formatting import Metrics, cloze_rows, metric_lines

if TYPE_CHECKING:
    from ...transforms.text.linking.linker import Linker

_SKIP_REASONS = {
    "no_template": "whose relation has no template",
    "several_tokens": "whose answer is more than one token of this model",
}


def print_evaluation(
    path: str,
    files: Sequence[str],
    *,
    templates: Sequence[str],
    corpus_options: dict[str, object],
    label_options: dict[str, object],
    bertscore_encoder: str | None,
    per_document: bool,
    as_json: bool,
) -> None:
    """`corpus_options` say how text is read, and `label_options` how labelled files are."""
    model = load(path)
    is_encoder = hasattr(model, "fill")
    is_fine_tuned = hasattr(model, "predict")
    is_language_model = hasattr(model, "perplexity")
    if hasattr(model, "embed") and not (is_encoder or is_fine_tuned):
        raise TextmillError(f"{path} is a sentence embedder. Score it with `textmill finetune`.")
    if templates and not is_encoder:
        raise TextmillError(f"{path} is not an encoder, and only an encoder fills in templates.")
    if bertscore_encoder and getattr(model, "kind", "") != "seq2seq":
        raise TextmillError("--bertscore is for a seq2seq model.")
    if label_options and not is_fine_tuned:
        raise TextmillError(f"--{next(iter(label_options))} is for a fine-tuned model.")
    if (per_document or corpus_options) and not is_language_model:
        raise TextmillError(f"{path} is no language model, and only those score documents.")

    if is_language_model:
        from .perplexity import DocumentBatches, print_perplexity

        print_perplexity(model, DocumentBatches(files, corpus_options), per_document, as_json)
    elif is_fine_tuned:
        from .predict import print_task_scores

        print_task_scores(model, files, bertscore_encoder, as_json, **label_options)
    else:
        _print_scores(evaluate_model(path, files, templates, model), as_json)


def evaluate_model(
    path: str, files: Sequence[str], templates: Sequence[str], model: Any = None
) -> Metrics:
    """Scores an encoder on facts, or word vectors on similarities and analogies.

    Pass `model` if the model at `path` is already loaded.
    """
    if model is None:
        model = load(path)
    if hasattr(model, "fill"):
        from ...trainers.knowledge.cloze import probe_facts
        from ...trainers.knowledge.cloze_files import read_relations

        base = model.linker.base if hasattr(model, "linker") else _workspace_knowledge_base(path)
        return probe_facts(model, read_relations(files, templates, base))

    from ...trainers.vectors.scores import WordTests

    if hasattr(model, "entities") and len(model.entities) == len(model):
        raise TextmillError(
            f"{path} has no words to score. For transe, list held-out triples under "
            "knowledge.triples with `split: test`, and its run ranks them."
        )
    return WordTests.from_files(list(files)).score(model)


def _print_scores(scores: Metrics, as_json: bool) -> None:
    if as_json:
        print_json(scores)
    elif "relations" in scores:
        print_table(*cloze_rows(scores))
        for reason, count in scores["left_out"].items():
            print(f"Left out: {count:,} of the facts, {_SKIP_REASONS[reason]}.")
        if count := scores["not_entities"]:
            print(f"Asked as written: {count:,} of the facts, whose head or tail is not an entity.")
    else:
        print_table(metric_lines(scores))


def open_linker(path: str) -> "Linker":
    """Opens the linker that a model carries, or that of a workspace's `mentions` stage."""
    from ...transforms.text.linking.linker import Linker

    workspace = Workspace(path)
    stages = workspace.read_state().stages
    if not stages:
        return load_linker(path)
    linked = [
        record
        for _, record in sorted(stages.items())
        if record.stage == "mentions" and "entities" in record.inputs
    ]
    if not linked:
        raise TextmillError(f"{path} has no linker. Give its recipe `knowledge`, and run it.")
    record = linked[0]
    reranker = None
    if reranker_path := record.input_paths.get(RERANKER):
        open_reranker = resolve("...trainers.knowledge.vectors.blink:open_reranker", __package__)
        reranker = open_reranker(workspace.manifest(reranker_path).parts[0])
    return Linker(workspace.manifest(record.path).parts[0], reranker)


def _workspace_knowledge_base(model: str) -> KnowledgeBase | None:
    """A text-only model is prompted with the names that its workspace has for the entities."""
    workspace = Workspace(locate(model).parent.parent)
    record = workspace.read_state().stages.get("entities")
    return KnowledgeBase(workspace.manifest(record.path).parts[0]) if record else None

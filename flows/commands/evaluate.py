"""What `textmill evaluate` and `textmill link` do with a published model."""

import json
from collections.abc import Sequence
from typing import Any

from ...schemas.errors import TextmillError
from ...schemas.lazy import resolve
from ...schemas.storage.paths import locate
from ...schemas.workspace.workspace import Workspace
from ...trainers.loading import load, load_linker
from ...transforms.text.knowledge.base import KnowledgeBase
from ..cli.printing import print_remarks, print_table
from ..cli.row_printing import print_rows
from ..engine.nodes import RERANKER
from ..report.formatting import cloze_rows, metric_lines

_LEFT_OUT = {
    "no_template": "whose relation has no template",
    "several_tokens": "whose answer is more than one token of this model",
}


def report(
    path: str,
    files: Sequence[str],
    templates: Sequence[str],
    reading: dict[str, Any],
    each: bool,
    as_json: bool,
    encoder: str | None = None,
    labelling: dict[str, Any] | None = None,
) -> None:
    model = load(path)
    if hasattr(model, "embed") and not any(hasattr(model, name) for name in ("fill", "predict")):
        raise TextmillError(f"{path} is a sentence embedder. Score it with `textmill finetune`.")
    if templates and not hasattr(model, "fill"):
        raise TextmillError(f"{path} is no encoder, and only an encoder fills in templates.")
    if encoder and getattr(model, "kind", "") != "seq2seq":
        raise TextmillError("--bertscore is for a model of seq2seq.")
    if labelling and not hasattr(model, "measured"):
        raise TextmillError(f"--{next(iter(labelling))} is for a fine-tuned model.")
    if not hasattr(model, "perplexity"):
        if each or reading:
            raise TextmillError(f"{path} is no language model, and only those score documents.")
        if hasattr(model, "predict"):
            from .predict import print_task_scores

            return print_task_scores(model, files, encoder, as_json, **labelling or {})
        scores = evaluate_model(path, files, templates, model)
        return print(json.dumps(scores, indent=1)) if as_json else print_scores(scores)
    from .perplexity import Documents, score_all, score_each, score_lines

    documents = Documents(files, reading)
    if each:
        print_rows(score_each(model, documents), as_json)
    else:
        scores = score_all(model, documents)
        print(json.dumps(scores, indent=1)) if as_json else print_table(score_lines(scores))
    print_remarks(documents.remarks())


def evaluate_model(
    path: str, files: Sequence[str], templates: Sequence[str], model: Any = None
) -> dict[str, Any]:
    if not hasattr(model := load(path) if model is None else model, "fill"):
        from ...trainers.vectors.scores import WordTests

        if hasattr(model, "entities") and len(model.entities) == len(model):
            raise TextmillError(
                f"{path} has no words to score. For transe, list held-out triples under "
                "knowledge.triples with `split: test`, and its run ranks them."
            )
        return WordTests.of_files([*files]).score(model)
    from ...trainers.knowledge.cloze import probe_facts
    from ...trainers.knowledge.cloze_files import read_relations

    base = model.linker.base if hasattr(model, "linker") else _base_beside(path)
    return probe_facts(model, read_relations(files, templates, base))


def print_scores(scores: dict[str, Any]) -> None:
    if "relations" not in scores:
        return print_table(metric_lines(scores))
    print_table(*cloze_rows(scores))
    for reason, count in scores["left_out"].items():
        print(f"Left out: {count:,} of the facts, {_LEFT_OUT[reason]}.")
    if count := scores["not_entities"]:
        print(f"Asked as they are written: {count:,} of the facts, with an end that is no entity.")


def open_linker(path: str) -> Any:
    """Of a model, or of a workspace's `mentions`."""
    from ...transforms.text.linking.linker import Linker

    if not (stages := (workspace := Workspace(path)).read_state().stages):
        return load_linker(path)
    records = (stages[name] for name in sorted(stages) if stages[name].stage == "mentions")
    if not (record := next((r for r in records if "entities" in r.inputs), None)):
        raise TextmillError(f"{path} has no linker. Give its recipe `knowledge`, and run it.")
    reranker = None
    if model := record.input_paths.get(RERANKER):
        open_reranker = resolve("...trainers.knowledge.vectors.blink:open_reranker", __package__)
        reranker = open_reranker(workspace.manifest(model).parts[0])
    return Linker(workspace.manifest(record.path).parts[0], reranker)


def _base_beside(model: str) -> KnowledgeBase | None:
    """A model that reads only text is asked with the names that its workspace has for the ids."""
    workspace = Workspace(locate(model).parent.parent)
    record = workspace.read_state().stages.get("entities")
    return KnowledgeBase(workspace.manifest(record.path).parts[0]) if record else None

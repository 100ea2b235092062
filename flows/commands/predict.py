"""Runs a fine-tuned model for `textmill predict`, and scores one for `textmill evaluate`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...trainers.declarations import TASK
from ...trainers.loading import load_kind
from ...transforms.text.labelled.files import Example, Remarks
from ...transforms.text.labelled.formats.trees import as_conllu
from ..cli.printing import print_json, print_remarks, print_table
from ..cli.row_printing import print_rows
from ..report.formatting import printable, printable_lines
from ..report.task_formatting import SCORE_LABELS
from ..show.tables import Row
from .predict_inputs import read_input

if TYPE_CHECKING:
    from ...trainers.tasks.model import FineTunedModel

BATCH_EXAMPLES = 4096


def print_predictions(
    path: str, inputs: Sequence[str], extra_fields: Example, as_json: bool, device: str = "cpu"
) -> None:
    """`extra_fields`, such as a question, are added to every example."""
    model: FineTunedModel = load_kind(path, TASK, device)
    remarks = Remarks()
    examples = [
        model.example(example | extra_fields)
        for argument in inputs
        for example in read_input(argument, model.settings, remarks)
    ]
    for start in range(0, len(examples), BATCH_EXAMPLES):
        batch = examples[start : start + BATCH_EXAMPLES]
        pairs = list(zip(batch, model.predict(batch), strict=True))
        if as_json:
            print_rows((_json_row(*pair) for pair in pairs), as_json=True)
        elif model.kind == "parse":
            _print_trees(pairs, first_number=start + 1)
        elif model.kind == "seq2seq":
            for _, prediction in pairs:
                print(printable(prediction["target"]))
        else:
            print_rows((row for pair in pairs for row in _table_rows(*pair)), as_json=False)
    _print_warnings(model, remarks)


def print_task_scores(
    model: "FineTunedModel",
    files: Sequence[str],
    bertscore_encoder: str | None,
    as_json: bool,
    **label_options: Any,
) -> None:
    encoder = load_kind(bertscore_encoder, "encoder") if bertscore_encoder else None
    remarks = Remarks()
    examples = model.read(files, remarks, **label_options)
    predictions = model.head.predict(examples)
    scores, _ = model.measured(examples, predictions)
    if encoder:
        from ...trainers.tasks.bertscore import bertscore

        candidates = [prediction["target"] for prediction in predictions]
        references = [example["target"] for example in examples]
        scores["bertscore"] = bertscore(encoder, candidates, references)

    if as_json:
        print_json(scores)
    else:
        rows = [(SCORE_LABELS[name], f"{score:.1%}") for name, score in scores.items()]
        print_table([("examples", f"{len(examples):,}"), *rows])
    _print_warnings(model, remarks)


def _print_warnings(model: "FineTunedModel", remarks: Remarks) -> None:
    print_remarks(remarks.lines())
    print_remarks(f"{flaw}: {count:,}." for flaw, count in model.head.flaws.items())


def _print_trees(pairs: list[tuple[Example, Example]], first_number: int) -> None:
    for number, (example, prediction) in enumerate(pairs, first_number):
        if prediction["heads"]:
            conllu = as_conllu(example | prediction, number)
            sys.stdout.write(printable_lines(conllu) if sys.stdout.isatty() else conllu)


def _json_row(example: Example, prediction: Example) -> Row:
    return _select(example, "id", "text", "pair", "question") | prediction


def _table_rows(example: Example, prediction: Example) -> list[Row]:
    if "spans" in prediction:
        text = example["text"]
        rows = [{"entity": span["text"], **span, "text": text} for span in prediction["spans"]]
        return rows or [{"entity": "(none)", "text": text}]
    if "links" in prediction:
        rows = [
            _select(link, "text", "entity", "name", "confidence") for link in prediction["links"]
        ]
        return rows or [{"text": example["text"], "entity": "(none)", "name": "", "confidence": ""}]
    if "documents" in prediction:
        return [{"query": example["text"]} | document for document in prediction["documents"]]
    if "tags" in prediction:
        tagged = zip(prediction["words"], prediction["tags"], strict=True)
        return [{"word": word, "tag": tag} for word, tag in tagged]
    if "clusters" in prediction:
        clusters = [
            " | ".join(mention["text"] for mention in cluster) for cluster in prediction["clusters"]
        ]
        return [{"coreferent mentions": cluster} for cluster in clusters or ["(none)"]]

    row = dict(prediction)
    if "labels" in row:
        row["labels"] = ", ".join(row["labels"])
    if "answer" in row:
        return [row | _select(example, "question")]
    return [row | _select(example, "text", "pair")]


def _select(example: Example, *keys: str) -> Row:
    return {key: example[key] for key in keys if key in example}

"""What `textmill predict` and `textmill evaluate` do with a fine-tuned model."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...trainers.declarations import TASK
from ...trainers.loading import load_kind
from ...transforms.text.labelled import files_of, read_examples
from ...transforms.text.labelled.files import Example, LabelledFile, Remarks
from ...transforms.text.labelled.tags import CHUNK_TAG
from ...transforms.text.labelled.tools import fasttext
from ...transforms.text.labelled.trees import as_conllu
from ...transforms.text.readers import suffix_of
from ..cli.printing import print_remarks, print_table
from ..cli.row_printing import print_rows
from ..report.formatting import printable
from ..report.task_formatting import SCORES

AT_ONCE = 4096  # examples
_FILE_NAME = re.compile(
    r"(s3|gs)://.*|\S+\.(txt|jsonl?|ndjson|[ct]sv|tab|conllu?|bio|iob2?|parquet)(\.\w+)?"
)
_SHOWN = ("id", "text", "pair", "question")


def print_predictions(path: str, inputs: Sequence[str], more: Example, as_json: bool) -> None:
    model, remarks = load_kind(path, TASK), Remarks()
    examples = [
        model.example(own | more) for given in inputs for own in _read(model, given, remarks)
    ]
    for at in range(0, len(examples), AT_ONCE):
        pairs = zip(some := examples[at : at + AT_ONCE], model.predict(some), strict=True)
        if as_json:
            print_rows(({k: e[k] for k in _SHOWN if k in e} | found for e, found in pairs), True)
        elif model.kind == "parse":
            trees = (
                as_conllu(e | own, n) for n, (e, own) in enumerate(pairs, at + 1) if own["heads"]
            )
            sys.stdout.writelines(map(_for_terminal, trees))
        elif model.kind == "seq2seq":
            sys.stdout.writelines(f"{printable(found['target'])}\n" for _, found in pairs)
        else:
            print_rows((row for pair in pairs for row in _rows(*pair)), False)
    _print_doubts(model, remarks)


def print_task_scores(
    model: Any, files: Sequence[str], encoder: str | None, as_json: bool, **reading: Any
) -> None:
    judge = encoder and load_kind(encoder, "encoder")
    examples = model.read(files, remarks := Remarks(), **reading)
    scores = model.measured(examples, found := model.head.predict(examples))[0]
    if judge:
        from ...trainers.tasks.bertscore import bertscore

        scores["bertscore"] = bertscore(
            judge, *([e["target"] for e in own] for own in (found, examples))
        )
    rows = [
        ("examples", f"{len(examples):,}"),
        *((SCORES[k], f"{v:.1%}") for k, v in scores.items()),
    ]
    print(json.dumps(scores, indent=1)) if as_json else print_table(rows)
    _print_doubts(model, remarks)


def _print_doubts(model: Any, remarks: Remarks) -> None:
    print_remarks([*remarks.lines(), *(f"{flaw}: {n:,}." for flaw, n in model.head.flaws.items())])


def _read(model: Any, given: str, remarks: Remarks) -> Iterator[Example]:
    if given == "-":
        with TemporaryDirectory() as folder:
            (path := Path(folder, "standard-input")).write_bytes(data := sys.stdin.buffer.read())
            yield from _read(model, str(path), remarks) if data.strip() else _texts(model, "")
    elif not _names_files(given):
        yield {"text": given}
    else:
        for path in files_of([given]):
            file = LabelledFile(path, model.settings, remarks, False)
            if file.explaining(lambda own: iter([_has_columns(own)]))[0]:
                yield from read_examples([path], model.settings, remarks, labelled=False)
            else:
                yield from _texts(model, "\n".join(file.lines) + "\n")


def _names_files(given: str) -> bool:
    """One word may be a text, even if some folder has that name."""
    is_folder = os.sep in given and os.path.isdir(given)  # noqa: PTH112
    return is_folder or os.path.isfile(given) or bool(_FILE_NAME.fullmatch(given))  # noqa: PTH113


def _has_columns(file: LabelledFile) -> bool:
    """Or records. Otherwise it is plain text."""
    if file.is_table or file.is_json or suffix_of(file.path).startswith((".conll", ".iob", ".bio")):
        return True
    if fasttext.recognises(file):
        return True
    kind, lines = file.settings.label_format, "\n".join(file.lines[:200]).strip().split("\n")
    rows = [line for line in lines if line.strip() and not line.startswith("#")]
    if not rows or kind == "seq2seq":
        return False
    widths, lasts = {len(row.split()) for row in rows}, (row.split()[-1] for row in rows)
    are_tags = all(CHUNK_TAG.fullmatch(last) or last == last.upper() for last in lasts)
    has_tags = "" in lines if widths == {1} else len(widths) == 1 and len(rows) > 1 and are_tags
    is_marked = {"tag": has_tags, "coref": lines[0].startswith("#begin document")}.get(kind, False)
    if found := is_marked or all("\t" in row for row in rows):
        file.note(f"{Path(file.path).name} was read as columns, and not as plain text.")
    return found


def _texts(model: Any, text: str) -> list[Example]:
    is_whole = model.kind in ("qa", "coref")
    return [
        {"text": own}
        for own in ([text] if is_whole else re.split(r"\r?\n", text.removesuffix("\n")))
    ]


def _rows(example: Example, found: Example) -> list[dict[str, Any]]:
    if "spans" in found:
        return [{"entity": s["text"]} | s | {"text": example["text"]} for s in found["spans"]] or [
            {"entity": "(none)", "text": example["text"]}
        ]
    if "tags" in found:
        return [{"word": w, "tag": t} for w, t in zip(found["words"], found["tags"], strict=True)]
    if "clusters" in found:
        lines = [" | ".join(mention["text"] for mention in own) for own in found["clusters"]]
        return [{"mentions of one thing": line} for line in lines or ["(none)"]]
    found = {key: ", ".join(own) if key == "labels" else own for key, own in found.items()}
    return [
        found
        | {
            key: example[key]
            for key in (["question"] if "answer" in found else _SHOWN[1:3])
            if key in example
        }
    ]


def _for_terminal(text: str) -> str:
    return re.sub(r"[^\n\t]+", lambda run: printable(run[0]), text) if sys.stdout.isatty() else text

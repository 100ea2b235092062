"""The linkers on NCBI Disease with MEDIC, and what each of their parts adds.

    python -m benchmarks.terminology [ROW ...] [--split dev] [--scispacy PYTHON]

The corpus is abstracts that are not in NCBI Disease. Finished models are reused.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from textmill.flows import run
from textmill.flows.commands.linking import open_linker
from textmill.schemas.config.labels import LabelFileOptions
from textmill.transforms.text.labelled import read_examples
from textmill.transforms.text.labelled.files import Remarks
from textmill.transforms.text.linking.linker import Linker
from textmill.transforms.text.linking.scoring import evaluate_linker, with_table_ids

from .public_knowledge import write_rows

RULES = ["variants", "abbreviations", "longer-names", "common-words"]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# The keys of `knowledge`, of a `linker` model and of a `link` task.
MATCHERS = {
    "as-written": {"matching": []},
    **{f"no-{rule}": {"matching": [other for other in RULES if other != rule]} for rule in RULES},
    "default": {},
}
MODELS = {
    "linker-no-encoder": {"name_epochs": 0},
    "linker": {},
    "linker-detector": {"detector": True},
}
TASKS = {
    "link-20-documents": {},
    "link-no-encoder": {"name_epochs": 0},
    "link": {},
    "link-medic-2012": {},  # with the version of MEDIC that the papers use
    "link-minilm": {"init": MINILM},
}


def build(row: str, data: Path, folder: Path) -> Linker:
    table = "medic_06Jul2012.txt.gz" if row.endswith("2012") else "CTD_diseases.tsv.gz"
    recipe: dict[str, Any] = {
        "workspace": str(folder),
        "corpus": {"sources": [str(data / "unlabelled")]},
        "knowledge": {"entities": str(data / "vocab" / table), **MATCHERS.get(row, {})},
    }
    if row in MODELS:
        recipe["models"] = {row: {"method": "linker", **MODELS[row]}}
    if row in TASKS:
        files = {
            split: str(data / f"ncbi-disease/{split}.pubtator.gz") for split in ("train", "dev")
        }
        if row == "link-20-documents":
            records = [
                {"text": each["text"], "spans": each["links"]}
                for each in examples_of(data, "train")
            ]
            files["train"] = write_rows(folder.with_name("twenty.jsonl"), records[:20])
        recipe["tasks"] = {row: {"kind": "link", **files, **TASKS[row]}}
    result = run(recipe, local=True)
    return open_linker(str(result.models.get(row, folder)))


def examples_of(data: Path, split: str) -> list[dict[str, Any]]:
    path = data / f"ncbi-disease/{split}.pubtator.gz"
    return read_examples([str(path)], LabelFileOptions(kind="link"), Remarks())


def measure(linker: Linker, examples: list[dict[str, Any]]) -> str:
    """The rates are of a second pass, when the kernels are loaded and the names indexed."""
    scores, _ = evaluate_linker(linker, examples)
    texts = [example["text"] for example in examples]
    spans = [[link[:2] for link in example["links"]] for example in examples]
    started = time.perf_counter()
    linker.link_all(texts)
    linked = time.perf_counter()
    linker.link_all(texts, spans)
    spans_per_second = sum(map(len, spans)) / (time.perf_counter() - linked)
    words_per_second = sum(len(text.split()) for text in texts) / (linked - started)
    figures = "  ".join(f"{name} {score:.3f}" for name, score in scores.items())
    return f"{figures}  {words_per_second:,.0f} words/s  {spans_per_second:,.0f} given spans/s"


def measure_scispacy(
    python: str, linker: Linker, examples: list[dict[str, Any]], folder: Path
) -> str:
    """It gets the same table and spans. It needs older libraries, and so a Python of its own."""
    table = [row for block in linker.base.blocks for row in block.to_pylist()]
    concepts = (
        {"concept_id": row["id"], "canonical_name": row["name"], "aliases": row["aliases"]}
        for row in table
    )
    inputs = [
        write_rows(folder / "concepts.jsonl", concepts),
        write_rows(folder / "examples.jsonl", with_table_ids(examples, linker)),
    ]
    command = [python, str(Path(__file__).with_name("scispacy_peer.py")), *inputs]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    accuracy, rate = json.loads(output.splitlines()[-1])
    return f"span_accuracy {accuracy:.3f}  {rate:,.0f} given spans/s"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.terminology", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=[*MATCHERS, *MODELS, *TASKS], help="all if none is given")
    add("--data", type=Path, default=os.environ.get("TEXTMILL_DATA"), help="or set TEXTMILL_DATA")
    add("--folder", type=Path, default=Path("runs/benchmarks/terminology"))
    add("--split", choices=("dev", "test"), default="test")
    add("--scispacy", metavar="PYTHON", help="a Python that has scispacy installed")
    options = parser.parse_args()
    if not options.data:
        parser.error("--data must name a folder with domains/biomed")
    data, folder = options.data / "domains/biomed", options.folder.absolute()
    examples = examples_of(data, options.split)
    for row in options.rows:
        with redirect_stdout(sys.stderr):
            linker = build(row, data, folder / "workspace")
        print(f"{row:<20}{measure(linker, examples)}", flush=True)
    if options.scispacy:
        print(f"{'scispacy':<20}{measure_scispacy(options.scispacy, linker, examples, folder)}")


if __name__ == "__main__":
    main()

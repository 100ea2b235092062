"""Applying a model to a corpus, from a file of JSON lines to a Parquet file.

Every text fits the model, since the peers cut a longer one off. The peers get batches of 32 texts
of like length. Opening the model is timed, and importing the libraries is not.
"""

import gzip
import json
from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa
from pyarrow import json as json_lines
from pyarrow import parquet

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import recipe, texts

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
PARAGRAPHS, MAX_WORDS = 3000, 120
SST2 = "eval/classification/sst2/{}.tsv.gz"
BATCH = 32
MEMORY_DOCUMENTS = (600, 6000)


def _write_texts(path: Path, given: Iterable[str]) -> Path:
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in given), "utf-8")
    return path


def _sst2(setting: Setting, split: str) -> list[list[str]]:
    with gzip.open(setting.data / SST2.format(split), "rt", encoding="utf-8") as lines:
        return [line.rstrip("\n").split("\t") for line in lines]


def _prepare(name: str, source: Path, setting: Setting, **keys: object) -> None:
    """Puts the model in the folder `NAME`, and its export in `NAME-int8`."""
    from textmill.flows import run
    from textmill.flows.commands.export import export_model

    fields = recipe(setting, [source], setting.folder / f"{name}-workspace", **keys)
    [model] = run(fields, local=True).models.values()
    if not (link := setting.folder / name).exists():
        link.symlink_to(model)
    if name != "static":
        print(export_model(str(model), "onnx-int8", f"{link}-int8", force=True))


def _prepare_embedder(setting: Setting) -> None:
    lines = (line for text in texts(setting) for line in text.split("\n"))
    fitting = (line for line in lines if 10 <= len(line.split()) <= MAX_WORDS)
    source = _write_texts(setting.folder / "embedder.jsonl", islice(fitting, PARAGRAPHS))
    model = {"method": "contrastive", "init": CHECKPOINT, "steps": 0}
    _prepare("embedder", source, setting, models={"m": model})


def _prepare_classifier(setting: Setting) -> None:
    rows = _sst2(setting, "test") + _sst2(setting, "train")
    source = _write_texts(setting.folder / "classifier.jsonl", (text for text, _ in rows))
    files = {split: str(setting.data / SST2.format(split)) for split in ("train", "dev")}
    task = {"kind": "classify", "init": CHECKPOINT, "plain_encoder": True, "epochs": 2, "seeds": 1}
    _prepare("classifier", source, setting, tasks={"sst2": task | files})


def _prepare_static(setting: Setting) -> None:
    for count in MEMORY_DOCUMENTS:
        _write_texts(setting.folder / f"{count}.jsonl", islice(texts(setting), count))
    source = _write_texts(setting.folder / "static.jsonl", islice(texts(setting), 5))
    model = {"method": "static", "init": CHECKPOINT, "steps": 0}
    _prepare("static", source, setting, models={"m": model})


def apply(model: str, source: str, setting: Setting, clock: Clock) -> str:
    from textmill.flows.commands.apply import apply_model

    def write(source: Path, name: str) -> Path:
        target = setting.scratch / name
        apply_model(str(setting.folder / model), [str(source)], str(target), None, "cpu", False)
        return target

    write(_write_texts(setting.scratch / "warm-up.jsonl", ["Hello."]), "warm-up.parquet")
    with clock.running():
        target = write(setting.folder / f"{source}.jsonl", "results.parquet")
    return f"{parquet.read_metadata(target).num_rows:,} rows"


def encode(setting: Setting, clock: Clock) -> None:
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(str(setting.folder / "embedder"), device="cpu").encode(["Hello."])
    with clock.running():
        table = json_lines.read_json(setting.folder / "embedder.jsonl")
        model = SentenceTransformer(str(setting.folder / "embedder"), device="cpu")
        vectors = model.encode(table["text"].to_pylist(), batch_size=BATCH)
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        table = table.append_column("embedding", column)
        parquet.write_table(table, setting.scratch / "results.parquet")


def classify(setting: Setting, clock: Clock) -> None:
    from transformers import pipeline

    opened = partial(pipeline, "text-classification", str(setting.folder / "classifier"))
    opened()("Hello.")
    with clock.running():
        given = json_lines.read_json(setting.folder / "classifier.jsonl")["text"].to_pylist()
        given.sort(key=len)
        rows = opened()(given, batch_size=BATCH)
        table = pa.Table.from_pylist(rows).append_column("text", pa.array(given))
        parquet.write_table(table, setting.scratch / "results.parquet")


def _sts_score(model: str, setting: Setting) -> str:
    from textmill.trainers import load

    from .retrieval import sts_correlation

    path = setting.data / "eval/classification/stsb/test.csv.gz"
    return f"STS-B {sts_correlation(load(setting.folder / model), path):.1%}"


def _accuracy(setting: Setting) -> str:
    table = parquet.read_table(setting.scratch / "results.parquet")
    labels = dict(zip(table["text"].to_pylist(), table["label"].to_pylist(), strict=True))
    rows = _sst2(setting, "test")
    return f"SST-2 {sum(labels[text] == label for text, label in rows) / len(rows):.1%}"


EMBED = Benchmark(
    f"{PARAGRAPHS:,} paragraphs to embeddings",
    _prepare_embedder,
    {
        **{
            label: Contender(partial(apply, model, "embedder"), partial(_sts_score, model))
            for label, model in (("textmill", "embedder"), ("textmill, int8", "embedder-int8"))
        },
        "sentence-transformers": Contender(encode, needs="sentence_transformers"),
    },
)
CLASSIFY = Benchmark(
    "SST-2's test and training sentences to classes",
    _prepare_classifier,
    {
        "textmill": Contender(partial(apply, "classifier", "classifier"), _accuracy),
        "textmill, int8": Contender(partial(apply, "classifier-int8", "classifier"), _accuracy),
        "pipeline": Contender(classify, _accuracy, needs="transformers"),
    },
)
MEMORY = Benchmark(
    "whole articles to a static embedder's vectors",
    _prepare_static,
    {
        f"textmill, {count:,} articles": Contender(partial(apply, "static", str(count)))
        for count in MEMORY_DOCUMENTS
    },
)

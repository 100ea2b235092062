"""Small corpora, and short ways to run things on them."""

import json
import os
import random
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from textmill.flows import run
from textmill.flows.show.rows import read_rows
from textmill.schemas.workspace.workspace import Workspace
from textmill.trainers.neural.examples import Examples
from textmill.transforms.text.kernels.arrays import Ragged
from textmill.transforms.text.tokenizers.tokenizer import TextTokenizer

ROOT = Path(__file__).parent.parent
TEXTMILL = str(Path(sys.executable).with_name("textmill"))

TOPICS = {
    "kitchen": "bread butter cheese onion garlic pepper noodle carrot tomato potato".split(),
    "harbour": "anchor vessel sailor rudder compass captain lantern cargo island dolphin".split(),
}
AWKWARD = [*"ab sT1'.\n\t", "  ", "'ll", "'re", "é", "e\u0301", "ß", "Σ", "İ", "日本", "😀"]
AWKWARD += ["\u00a0", "\u2003", "\u3000", "\u0085", "\x1c", "\r", "½", "कि", "[MASK]"]
awkward_text = st.lists(st.sampled_from(AWKWARD) | st.characters(codec="utf-8"), max_size=25)
awkward_texts = st.lists(awkward_text.map("".join), max_size=6)

ONE_THREAD = {"compute": {"train": {"threads": 1}}}  # more only slow a very small network
VECTORS = {"method": "glove", "dim": 12, "epochs": 4, "window": 4}
ENCODER = {"method": "spanbert", "steps": 10, "batch": 6, "length": 24, "warmup": 3, "log_every": 1}


def sentences(count, seed=0):
    """Each document keeps mostly to one topic, so there is something to learn."""
    draw = random.Random(seed)
    for _ in range(count):
        own, other = draw.sample(list(TOPICS.values()), 2)
        words = [*own, "the", "and"] * 20 + other
        yield " ".join(draw.choices(words, k=draw.randint(5, 40))) + "."


def write_jsonl(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def small_recipe(folder):
    return {
        "workspace": str(folder / "workspace"),
        "corpus": {
            "sources": [str(write_jsonl(folder / "corpus.jsonl", sentences(300)))],
            "validation": 0.1,
        },
        "tokenizer": {"size": 300},
        "models": {"vectors": dict(VECTORS), "encoder": dict(ENCODER)},
    }


def ragged(texts):
    return Ragged.of(pa.array(texts, pa.large_string()))


def rows_of(rows):
    return [rows.values[a:b].tolist() for a, b in zip(rows.offsets, rows.offsets[1:], strict=False)]


def build(recipe, *overrides, stage=None):
    return run(recipe, overrides, local=True, stage=stage)


def rows(recipe, stage):
    return list(read_rows(Workspace(recipe["workspace"]), stage))


def manifest(recipe, stage):
    workspace = Workspace(recipe["workspace"])
    return workspace.manifest(workspace.record(stage).path)


def tokens_of(recipe, decodes=False):
    return TextTokenizer.of(manifest(recipe, "tokenizer").parts[0], decodes)


def examples_of(recipe, masks="masks", stream="train", decodes=False):
    parts = (manifest(recipe, stage).parts for stage in (masks, "shards"))
    return Examples(*parts, stream, tokens_of(recipe, decodes).frame)


def repeatable(path):
    """A model file's content, without the timings that a history has."""
    if path.name != "history.json":
        return path.read_bytes()
    records = json.loads(path.read_text())
    return [{key: record[key] for key in record if "speed/" not in key} for record in records]


def history(result, name, key):
    records = json.loads((result.models[name] / "history.json").read_text())
    return [record[key] for record in records if key in record]


def topic_gap(vectors):
    """The mean cosine within the topics, less that between them."""
    a, b = (np.stack([vectors[word] for word in words]) for words in TOPICS.values())
    a, b = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (a, b))
    others = ~np.eye(len(a), dtype=bool)
    return ((a @ a.T)[others].mean() + (b @ b.T)[others].mean()) / 2 - (a @ b.T).mean()


def spin(part, seconds, _out):
    """A step that holds the GIL. It is here so that a worker process can import it."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    yield part.with_files({}, process=os.getpid())

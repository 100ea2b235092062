"""A small collection in BEIR's layout. A query is three of its document's six words."""

import json
import random

from checkpoints import save_embedder
from helpers import ONE_THREAD, TOPICS

WORDS = [*TOPICS["kitchen"], *TOPICS["harbour"]]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def documents(count, seed=0):
    draw = random.Random(seed)
    for number in range(count):
        words = draw.sample(WORDS, 6)
        text = " ".join(" ".join(draw.sample(words, 4)) + "." for _ in range(2))
        yield {"_id": f"d{seed}-{number}", "title": " ".join(words[:2]).capitalize(), "text": text}


def write_collection(folder, count=150):
    """Returns the keys of a task, which has train, dev and test."""
    records = list(documents(count))
    draw = random.Random(1)
    queries = [
        {"_id": f"q{number}", "text": " ".join(draw.sample(sorted(words), 3))}
        for number, record in enumerate(records)
        if (words := set(record["text"].replace(".", "").split()))
    ]
    task = {
        "kind": "retrieval",
        "corpus": write_records(folder / "corpus.jsonl", records),
        "queries": write_records(folder / "queries.jsonl", queries),
    }
    for first, split in enumerate(("train", "dev", "test")):
        rows = "".join(f"q{number}\td0-{number}\t1\n" for number in range(first, count, 3))
        (folder / f"{split}.tsv").write_text("query-id\tcorpus-id\tscore\n" + rows)
        task[split] = str(folder / f"{split}.tsv")
    return task


def search_recipe(folder, splits=("test",), **keys):
    """It has no `corpus`, so its text is that of the task."""
    start = save_embedder(folder / "start", "Normalize")
    unused = {"train", "dev", "test"} - set(splits)
    task = {key: value for key, value in write_collection(folder).items() if key not in unused}
    return ONE_THREAD | {
        "workspace": str(folder / "workspace"),
        "models": {"search": {"method": "contrastive", "init": str(start)} | keys},
        "tasks": {"faq": task},
        "tracking": [],
    }

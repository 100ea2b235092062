"""Fills a folder with a workspace of every family of model, and records what each model answers.

`test_released.py` runs this file with the released textmill on the path, and then asks the same
questions with today's. So it may use only what both have.
"""

import json
import sys
from pathlib import Path

from firms import add_topics, firm_recipe
from labelled import task_of

from helpers import TOPICS, build
from textmill.flows import refresh
from textmill.trainers import load
from textmill.trainers.neural import loop

BRIEF = {"steps": 30, "batch": 8, "length": 24, "warmup": 3, "rate": 2e-3}
TEXT = "Zortex is based in Lisbon."
MODELS = {
    "skipgram": {"method": "skipgram", "dim": 8},
    "fasttext": {"method": "fasttext", "dim": 8, "buckets": 1000},
    "glove": {"method": "glove", "dim": 8},
    "ppmi": {"method": "ppmi", "dim": 8},
    "transe": {"method": "transe", "dim": 8},
    "wikipedia2vec": {"method": "wikipedia2vec", "dim": 8},
    "ngram": {"method": "ngram"},
    **{
        name: {"method": name} | BRIEF
        for name in ("spanbert", "t5", "knowbert", "ernie-thu", "blink", "gpt", "lstm")
    },
    "knn-lm": {"method": "knn-lm"},
    "kglm": {"method": "kglm"} | BRIEF,
}
UNFINISHED = {"method": "knowbert", "checkpoint_seconds": 0} | BRIEF
STOPPED_AT = 12


def answer(folder):
    model = load(folder)
    if hasattr(model, "neighbors"):
        return model[model.words[3]].tolist()
    if hasattr(model, "embed"):
        return model.embed(TEXT).tolist()
    if hasattr(model, "perplexity"):
        return [model.perplexity(TEXT)]
    return [float(model.predict(word)["label"] == "kitchen") for word in TOPICS["kitchen"]]


def fill(folder):
    recipe = firm_recipe(folder, **MODELS) | {"tracking": []}
    add_topics(recipe, folder)
    task = task_of(folder, "classify", 40, init="spanbert", epochs=1)
    recipe |= {"tasks": {"topics": task}}
    answers = {name: answer(model) for name, model in build(recipe).models.items()}
    refresh(recipe, local=True)  # from here on the ids are kept

    def stopping_step(job, network, optimiser, examples, step):
        if step > STOPPED_AT:
            (folder / "stored.json").write_text(json.dumps({"recipe": recipe, "answers": answers}))
            sys.exit()
        return train_step(job, network, optimiser, examples, step)

    train_step, loop.train_step = loop.train_step, stopping_step
    recipe["models"]["unfinished"] = UNFINISHED
    build(recipe)


if __name__ == "__main__":
    fill(Path(sys.argv[1]))

"""How often the gate publishes a refresh: on further Wikipedia articles, and on random words.

python -m benchmarks.gate articles [MODEL...]
python -m benchmarks.gate noise [MODEL...]
"""

import argparse
import json
import os
import random
import shutil
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from textmill.flows import refresh, run

from .refreshing import articles, write_entities, write_lines

FIRST_ARTICLES, ARTICLES_IN_A_BATCH = 300, 15
NETWORK = {"steps": 600, "batch": 16}
MODELS = {
    **{name: {"method": name} for name in ("skipgram", "fasttext", "glove", "ppmi", "ngram")},
    "wikipedia2vec": {"method": "wikipedia2vec"},
    **{name: {"method": name} | NETWORK for name in ("lstm", "gpt", "spanbert", "t5")},
    **{name: {"method": name} | NETWORK for name in ("knowbert", "blink")},
}


def shuffled(lines: list[str], draw: random.Random) -> list[str]:
    """Documents of the same lengths, whose words are drawn from all of them."""
    texts = [json.loads(line)["text"].split() for line in lines]
    words = [word for text in texts for word in text]
    return [json.dumps({"text": " ".join(draw.choices(words, k=len(text)))}) for text in texts]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gate", description=__doc__)
    parser.add_argument("text", choices=["articles", "noise"])
    parser.add_argument("models", nargs="*", default=[*MODELS])
    parser.add_argument("--refreshes", type=int, default=20)
    parser.add_argument("--data", type=Path, default=os.environ.get("TEXTMILL_DATA"))
    parser.add_argument("--folder", type=Path, default=Path("runs/benchmarks/gate"))
    given = parser.parse_args()
    if not (corpus := sorted(given.data.glob("corpus/enwiki/*.jsonl.gz")) if given.data else []):
        parser.error("--data must name a folder with corpus/enwiki/*.jsonl.gz")
    folder, lines, draw = given.folder.absolute(), articles(corpus[:1])[0], random.Random(0)
    shutil.rmtree(folder, ignore_errors=True)
    draw.shuffle(lines)
    write_lines(folder / "inbox/0.jsonl", lines[:FIRST_ARTICLES])
    recipe = {
        "workspace": str(folder / "workspace"),
        "corpus": {"sources": [str(folder / "inbox")]},
        "models": {name: MODELS[name] for name in given.models},
        "refresh": {"steps": 60},
        "compute": {"data": {"workers": 1}, "train": {"threads": 1}},
        "tracking": [],
    }
    if {"wikipedia2vec", "knowbert", "blink"}.intersection(given.models):
        recipe["knowledge"] = write_entities(given.data, folder)
    with redirect_stdout(StringIO()):
        run(recipe, local=True)

    losses: dict[str, list[float]] = {name: [] for name in given.models}
    marks = dict.fromkeys(given.models, "")
    for number in range(given.refreshes):
        batch = lines[FIRST_ARTICLES + number * ARTICLES_IN_A_BATCH :][:ARTICLES_IN_A_BATCH]
        batch = shuffled(batch * 3, draw) if given.text == "noise" else batch
        write_lines(folder / f"inbox/{number + 1}.jsonl", batch)
        with redirect_stdout(StringIO()):
            result = refresh(recipe, local=True)
        for name in given.models:
            marks[name] += "x" if name in result.refused else "."
            if name in result.refused:
                print(f"{number + 1:>3} {name}: {result.refused[name]}", flush=True)
            else:
                compared = result.metrics[name]["refresh"]["pinned"]
                losses[name] = [*(losses[name] or [compared["before"]]), compared["after"]]
    print(f"{'model':<14}{'published':>10}{'first':>9}{'best':>9}{'last':>9}  refusals")
    for name, found in losses.items():
        figures = (found[0], min(found), found[-1]) if found else (float("nan"),) * 3
        row = "".join(f"{loss:9.4f}" for loss in figures)
        print(f"{name:<14}{marks[name].count('.'):>10}{row}  {marks[name]}")


if __name__ == "__main__":
    main()

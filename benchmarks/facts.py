"""Do the encoders learn facts from the text, and read those of the graph? On LAMA's T-REx.

    python -m benchmarks.facts

All facts are in the graph. A fifth of them are held out of the text: no sentence has both their
subject and their answer. Half of those served to choose the settings, under `--split validation`.
"""

import argparse
import os
import random
from collections import defaultdict
from pathlib import Path
from typing import Any

from textmill.flows import run
from textmill.flows.commands.evaluate import evaluate_model
from textmill.flows.report.formatting import metric_lines

from .public_knowledge import Row, lama_entities, lama_facts, triple_of, write_rows

MOST_SENTENCES, STATED_PROBES = 3, 3_000
TRAINING = {"init": "google/bert_uncased_L-2_H-128_A-2", "length": 48, "rate": 5e-4, "dropout": 0}
READING = {"masking": "salient", "next_sentence": False}
MODELS: dict[str, dict[str, Any]] = {
    "ernie-thu": READING,
    "knowbert": READING,
    "text-only": {"method": "salient-spans", "fact_share": 0.75},  # the masks of those two
    "roberta": {"packed": False},
    "salient-spans": {},
    "ernie-baidu": {},
    "wklm": {},
}


def sentences_of(fact: Row) -> list[str]:
    filled = (e["masked_sentence"].replace("[MASK]", e["obj_surface"]) for e in fact["evidences"])
    return list(dict.fromkeys(filled))


def prepare(data: Path, folder: Path) -> dict[str, Any]:
    facts, draw = lama_facts(data), random.Random(0)
    subjects = sorted({fact["sub_uri"] for fact in facts})
    splits = dict(
        zip(
            subjects,
            draw.choices(["stated", "validation", "test"], [8, 1, 1], k=len(subjects)),
            strict=True,
        )
    )
    own = {name: [f for f in facts if splits[f["sub_uri"]] == name] for name in {*splits.values()}}
    held_out, by_word = own["validation"] + own["test"], defaultdict(list)
    for fact in held_out:
        by_word[fact["sub_label"].lower().split()[0]].append(fact)
    barred = {sentence for fact in held_out for sentence in sentences_of(fact)}

    def gives_away(sentence: str) -> bool:
        text = sentence.lower()
        near = (f for word in text.split() for f in by_word.get(word.strip(",.;:()\"'"), ()))
        both = (f["sub_label"].lower() in text and f["obj_label"].lower() in text for f in near)
        return sentence in barred or any(both)

    kept = [
        [s for s in sentences_of(f) if not gives_away(s)][:MOST_SENTENCES] for f in own["stated"]
    ]
    stated = [fact for fact, sentences in zip(own["stated"], kept, strict=True) if sentences]
    for name, some in (own | {"stated": draw.sample(stated, STATED_PROBES)}).items():
        write_rows(folder / f"{name}.jsonl", (fact | {"evidences": []} for fact in some))
    text = write_rows(folder / "text.jsonl", ({"text": s} for some in kept for s in some))
    return {
        "workspace": str(folder / "workspace"),
        "corpus": {"sources": [text], "validation": 0.02},
        "knowledge": {
            "entities": write_rows(folder / "entities.jsonl", lama_entities(data, facts)),
            "triples": write_rows(folder / "triples.jsonl", map(triple_of, facts)),
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.facts", description=__doc__)
    add = parser.add_argument
    add("methods", nargs="*", default=[*MODELS], help=f"of {', '.join(MODELS)}")
    add("--data", type=Path, default=os.environ.get("TEXTMILL_DATA"), help="or set TEXTMILL_DATA")
    add("--folder", type=Path, default=Path("runs/benchmarks/facts"))
    add("--split", choices=("validation", "test"), default="test")
    add("--steps", type=int, default=1_500)
    add("--threads", type=int, default=2)
    given = parser.parse_args()
    if not given.data:
        parser.error("--data must name a folder with knowledge/lama")
    recipe = prepare(given.data, folder := given.folder.absolute())
    recipe["compute"] = {"train": {"threads": given.threads}}
    templates = [str(given.data / "knowledge/lama/relations.jsonl")]
    for method in given.methods:
        model = {"method": method, "steps": given.steps, "validate_every": 1000}
        result = run(recipe | {"models": {method: model | TRAINING | MODELS[method]}}, local=True)
        lines = metric_lines(result.metrics[method])
        for split in (given.split, "stated"):
            files = [str(folder / f"{split}.jsonl")]
            scores = evaluate_model(str(result.models[method]), files, templates)
            shares = (
                f"{k} {scores[k]:.1%}" for k in ("p@1", "majority", "shuffled") if k in scores
            )
            lines.append((f"{scores['facts']:,} {split} facts", ", ".join(shares)))
        print(method, *(f"  {label}: {value}" for label, value in lines), sep="\n", flush=True)


if __name__ == "__main__":
    main()

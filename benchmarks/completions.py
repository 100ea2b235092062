"""Does `kglm` complete facts better than an LSTM of its size? On LAMA's T-REx.

    python -m benchmarks.completions

The text and the splits are those of `benchmarks.facts`. A prompt is a relation's template up to its
answer. It is completed if the greedy text starts with the answer's name.
"""

import json
import random
from collections import defaultdict
from pathlib import Path
from typing import Any

from textmill.flows import run
from textmill.trainers import load

from .facts import prepare
from .language import parser_of
from .public_knowledge import Row

FACTS, EDITS = 500, 100
NETWORK = {"tokens": "subwords", "batch": 16, "length": 64, "validate_every": 1_000}


def completes(model: Any, template: str, fact: Row, answer: str) -> bool:
    prompt = template.partition("[Y]")[0].replace("[X]", fact["sub_label"]).strip()
    written = model.generate(prompt, max_tokens=len(model.tokens.ids(f" {answer}")))
    return written.strip() == answer


def edits_followed(model: Any, templates: dict[str, str], facts: list[Row]) -> float:
    """Each fact's answer becomes that of another fact of its relation."""
    answers, draw, found = defaultdict(dict), random.Random(0), []
    for fact in facts:
        answers[fact["predicate_id"]][fact["obj_uri"]] = fact["obj_label"]
    for fact in facts[:EDITS]:
        own, relation = answers[fact["predicate_id"]], fact["predicate_id"]
        if others := sorted(own.keys() - {fact["obj_uri"]}):
            model.set_fact(fact["sub_uri"], relation, other := draw.choice(others))
            found.append(completes(model, templates[relation], fact, own[other]))
    return sum(found) / max(1, len(found))


def main() -> None:
    parser = parser_of("completions", __doc__)
    parser.add_argument("methods", nargs="*", default=["kglm", "lstm"])
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--steps", type=int, default=2_500)
    given = parser.parse_args()
    recipe = prepare(given.data, folder := given.folder.absolute())
    recipe["compute"] = {"train": {"threads": given.threads}}

    def rows(path: Path) -> list[Row]:
        return [*map(json.loads, path.read_text("utf-8").splitlines())]

    listed = rows(given.data / "knowledge/lama/relations.jsonl")
    templates = {row["relation"]: row["template"] for row in listed}
    templates = {r: t for r, t in templates.items() if t.index("[X]") < t.index("[Y]")}
    for method in given.methods:
        own = NETWORK | {"method": method, "steps": given.steps}
        result = run(recipe | {"models": {method: own}}, local=True)
        model, held_out = load(result.models[method]), result.metrics[method]["held_out"]
        print(f"{method}: held-out perplexity {held_out['perplexity']:.1f}")
        for split in ("stated", given.split):
            facts = [f for f in rows(folder / f"{split}.jsonl") if f["predicate_id"] in templates]
            facts = random.Random(0).sample(facts, FACTS)
            done = [
                f
                for f in facts
                if completes(model, templates[f["predicate_id"]], f, f["obj_label"])
            ]
            print(f"  completes {len(done) / FACTS:.1%} of {FACTS} {split} facts", flush=True)
        if method == "kglm":
            print(f"  of those, follows {edits_followed(model, templates, done):.0%} of edits")


if __name__ == "__main__":
    main()

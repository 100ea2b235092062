"""A task's scores in words."""

from collections.abc import Iterator
from statistics import mean, stdev
from typing import Any

SCORES = {name: name for name in ("accuracy", "precision", "recall")} | {
    "f1": "F1",
    "micro_f1": "micro F1",
    "matthews": "Matthews' correlation",
    "spearman": "Spearman's correlation",
    "pearson": "Pearson's correlation",
    "exact_match": "exact match",
    "muc": "MUC",
    "b_cubed": "B-cubed",
    "ceaf": "CEAF",
    "las": "LAS",
    "uas": "UAS",
    "bleu": "BLEU",
    "chrf": "chrF",
    "rouge_1": "ROUGE-1",
    "rouge_2": "ROUGE-2",
    "rouge_l": "ROUGE-L",
    "bertscore": "BERTScore",
}


def spread_of(values: list[float]) -> str:
    """The mean, and the standard deviation."""
    return f"{mean(values):.1%}" + (f" ± {100 * stdev(values):.1f}" if len(values) > 1 else "")


def gain_line(gain: float, low: float, high: float) -> str:
    verdict = "better" if low > 0 else "worse" if high < 0 else "within noise"
    return f"{100 * gain:+.1f} ({100 * low:+.1f} to {100 * high:+.1f}): {verdict}"


def task_lines(metrics: dict[str, Any]) -> list[tuple[str, str]]:
    about, seeds, lines = metrics["task"], metrics["seeds"], []
    for split in (split for split in ("test", "dev") if split in metrics):
        for place, name in enumerate(metrics[split]):
            trivial = f" (trivial baseline {metrics['trivial'][split][name]:.1%})" * (not place)
            if split == about["split"] or not place:
                own = spread_of([run[split][name] for run in seeds])
                lines.append((f"{split} {SCORES[name]}", own + trivial))
    if own := metrics.get("baseline"):
        lines.append((f"beside {own['name']}", gain_line(own["gain"], own["low"], own["high"])))
    chosen = f"seed {about['seed']} of {len(seeds)}, the best on dev; " * (len(seeds) > 1)
    cost = f"{about['steps']:,} steps in {mean(run['seconds'] for run in seeds):,.0f} s"
    lines.append(("training", f"{chosen}{about['network']}, {cost}"))
    return lines + [("note", note) for note in (*metrics["notes"], *_advice(metrics))]


def _advice(metrics: dict[str, Any]) -> Iterator[str]:
    name, score = next(iter(metrics["dev"].items()))
    if metrics["task"]["steps"] and score <= metrics["trivial"]["dev"][name]:
        yield "On dev it is no better than the trivial baseline. Try more epochs or another rate."

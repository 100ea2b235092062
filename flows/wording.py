"""Counters and metrics in words, for the terminal, the report and the model card alike."""

import json
import unicodedata
from typing import Any

from ..schemas.artifacts import Manifest
from ..schemas.workspace import Record
from ..trainers.methods import METHODS

_LOSSES = {"mlm": "masked-LM loss", "sbo": "span boundary loss"}
_WHOLE_WORDS = _LOSSES | {
    "frequency": "baseline: token frequency",
    "other_context": "control: another example's context",
}
# Why a document is dropped: what `Split` says, in words. This module must not import Arrow.
REASONS = {
    "broken": "cannot be read",
    "not_text": "a picture or another file with no prose",
    "empty": "has no text",
    "filtered": "does not match corpus.where",
    "too_short": "under corpus.filters.min_length",
    "too_long": "over corpus.filters.max_length",
    "symbols": "over corpus.filters.max_symbols",
    "repetition": "over corpus.filters.max_repetition",
    "duplicate": "identical to its twin",
    "near_duplicate": "nearly the same as its twin",
    "overlap": "shares a passage with its twin, in an evaluation file",
    "redirect": "a wiki's redirect",
    "other_namespace": "a wiki's page that is no article",
    "evaluation": "in corpus.overlap.files, and only compared with",
}
_USE = {
    "vectors": 'textmill.trainers.load(FOLDER).neighbors("word")\n'
    'gensim.models.KeyedVectors.load_word2vec_format(f"{FOLDER}/vectors.txt")',
    "encoder": 'textmill.trainers.load(FOLDER).fill("Text with a [MASK] in it.")\n'
    "transformers.AutoModelForMaskedLM.from_pretrained(FOLDER)",
}


def printable(text: str) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(repr(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def counters_line(counters: dict[str, int]) -> str:
    def phrase(name: str, count: int) -> str:
        name = "in the vocabulary" if name == "vocabulary" else name.replace("_", " ")
        return f"{count:,} {name.replace('ies', 'y').removesuffix('s') if count == 1 else name}"

    return ", ".join(phrase(name, count) for name, count in counters.items() if name not in REASONS)


def drops_line(counters: dict[str, int]) -> str | None:
    if not (drops := {name: counters[name] for name in REASONS if counters.get(name)}):
        return None
    listed = ", ".join(f"{count:,} {name}" for name, count in drops.items())
    return f"Dropped: {listed}. See `textmill show WORKSPACE dropped`."


def resources_line(resources: dict[str, float]) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in resources.items())


def record_line(record: Record) -> str:
    """A stage's counters, or a model's version."""
    if dropped := sum(record.counters.get(reason, 0) for reason in REASONS):
        return counters_line(record.counters | {"dropped": dropped})
    return counters_line(record.counters) or f"version {record.path.rpartition('/')[2]}"


def metric_lines(metrics: dict[str, Any]) -> list[tuple[str, str]]:
    lines = [("training loss", f"{metrics['loss']:.4f}")] if "loss" in metrics else []
    if "explained" in metrics:
        lines.append(("share of the matrix explained", f"{metrics['explained']:.1%}"))
    for kind, score, form in (("similarity", "spearman", ".3f"), ("analogies", "accuracy", ".1%")):
        for name, found in metrics.get(kind, {}).items():
            value = "none" if found[score] is None else format(found[score], form)
            lines.append((f"{name}, {score}", f"{value} (coverage {found['coverage']:.0%})"))
    for group, title, names in (
        ("validation", "held-out spans", _LOSSES),
        ("whole_words", "held-out words", _WHOLE_WORDS),
    ):
        found = metrics.get(group, {})
        lines += [(f"{title}, {names[key]}", f"{found[key]:.2f}") for key in names if key in found]
    return lines


def model_card(
    name: str, about: dict[str, Any], metrics: dict[str, Any], inputs: dict[str, Manifest]
) -> str:
    settings = {key: value for key, value in about.items() if key not in ("format", "kind")}
    data = [f"- {stage}: {counters_line(found.counters)}" for stage, found in inputs.items()]
    scores = [f"- {label}: {value}" for label, value in metric_lines(metrics)]
    sections = [
        f"# {name}",
        f"{METHODS[about['method']].settings.__doc__} Made by textmill from `recipe.yaml`.",
        f"## Use\n\n```python\n{_USE[about['kind']]}\n```",
        "## Data\n\n" + "\n".join(data),
        "## Scores\n\n" + ("\n".join(scores) or "None: no text was held out."),
        f"## Settings\n\n```json\n{json.dumps(settings, indent=1)}\n```",
    ]
    return "\n\n".join(sections) + "\n"

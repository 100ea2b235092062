"""Counters and metrics in words, for the terminal, the report and the model card alike."""

import re
import unicodedata
from typing import Any

from ...schemas.workspace.workspace import StageRecord
from .task_formatting import SCORES, task_lines

LOSSES = {
    "mlm": "masked-LM",
    "nsp": "next-sentence",
    "sbo": "span boundary",
    "units": "n-gram unit",
    "tokens": "unit's token",
    "generator": "generator",
    "rtd": "replaced-token",
    "decoder": "decoder",
    "dea": "entity denoising",
    "link": "linking",
    "swaps": "replaced-mention",
    "retrieval": "entity retrieval",
    "next": "next-token",
    "previous": "previous-token",
    "joint": "token and entity",
    "unlikelihood": "unlikelihood",
    "repeats": "repeated 4-gram",
}
_SHARES = {
    "hidden_entities": "hidden entities found",
    "linked": "mentions linked as the corpus has them",
    "swaps_found": "replaced mentions found",
    "true_found": "true mentions accepted",
    "retrieved": "entities found among their batch's",
}
_WHOLE_WORDS = {
    "mlm": "masked-LM loss",
    "sbo": "span boundary loss",
    "frequency": "baseline: token frequency",
    "other_context": "control: another example's context",
}
_HEADS = {
    "head": "masked-LM head",
    "next": "next-sentence head",
    "boundary": "span boundary head",
    "ngrams": "n-gram rows",
    "detector": "replaced-token head",
    "knowledge": "knowledge layers",
    "denoiser": "entity denoising head",
    "judge": "replaced-mention head",
    "reverse": "backward layers",
    "choices": "choice of entities",
    "describer": "encoder of descriptions",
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
    "replaced": "a later record has its id",
    "excluded": "is named in corpus.exclude, or is a copy of one that is. Its text is not stored",
    "evaluation": "in corpus.overlap.files, and only compared with",
}
# What two versions are compared on.
COMPARED = {"pinned": "the held-out examples", "new": "new held-out text"}


def printable(text: str) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(repr(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def pace(per_second: float) -> str:
    if per_second < 1:
        return f"{duration(1 / per_second)} each"
    return f"{per_second:,.{int(per_second < 100)}f}/s"


def size(count: float) -> str:
    units = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
    return next(
        (f"{count / n:,.1f} {unit}" for unit, n in units if count >= n), f"{count:.0f} bytes"
    )


def counters_line(counters: dict[str, int]) -> str:
    def phrase(name: str, count: int) -> str:
        name = "in the vocabulary" if name == "vocabulary" else name.replace("_", " ")
        one = re.sub(r"^(\w+?)(?:(ies)|(?<=as)es|s)\b", lambda m: m[1] + "y" * bool(m[2]), name)
        one = one if one != name else name.replace("ies", "y").removesuffix("s")
        return f"{count:,} {one if count == 1 and not name.startswith('by ') else name}"

    return ", ".join(phrase(name, count) for name, count in counters.items() if name not in REASONS)


def drops_line(counters: dict[str, int]) -> str | None:
    if not (drops := {name: counters[name] for name in REASONS if counters.get(name)}):
        return None
    listed = ", ".join(f"{count:,} {name}" for name, count in drops.items())
    return f"Dropped: {listed}. See `textmill show WORKSPACE dropped`."


def resources_line(resources: dict[str, float]) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in resources.items())


def record_line(record: StageRecord) -> str:
    """A stage's counters, or a model's version."""
    if dropped := sum(record.counters.get(reason, 0) for reason in REASONS):
        return counters_line(record.counters | {"dropped": dropped})
    return counters_line(record.counters) or f"version {record.path.rpartition('/')[2]}"


def metric_lines(metrics: dict[str, Any]) -> list[tuple[str, str]]:
    if "task" in metrics:
        return task_lines(metrics)
    lines = [("training loss", f"{metrics['loss']:.4f}")] if "loss" in metrics else []
    if "explained" in metrics:
        lines.append(("share of the matrix explained", f"{metrics['explained']:.1%}"))
    for kind, score, form in (("similarity", "spearman", ".3f"), ("analogies", "accuracy", ".1%")):
        for name, found in metrics.get(kind, {}).items():
            value = "none" if found[score] is None else format(found[score], form)
            lines.append((f"{name}, {score}", f"{value} (coverage {found['coverage']:.0%})"))
    for split, ranks in metrics.get("ranking", {}).items():
        found = f"{ranks['mrr']:.3f} (Hits@10 {ranks['hits@10']:.3f}, {ranks['triples']:,} triples)"
        lines.append((f"{split} triples, filtered MRR", found))
    if "ngrams" in metrics:
        lines.append(("n-grams by order", " + ".join(f"{n:,}" for n in metrics["ngrams"])))
    if "from_vectors" in metrics:
        lines.append(("embeddings started from vectors", f"{metrics['from_vectors']:,}"))
    if store := metrics.get("store"):
        mix = f"weight {store['weight']:g}, temperature {store['temperature']:.3g}"
        lines.append(("stored contexts", f"{store['keys']:,} ({mix})"))
    if own := metrics.get("held_out"):
        beside = f", {own['base']:,.2f} without the store" if "base" in own else ""
        found = f"{own['perplexity']:,.2f} ({own['tokens']:,} tokens{beside})"
        lines.append(("held-out perplexity", found))
    if created := metrics.get("created"):
        lines.append(
            ("created, as init lacks them", ", ".join(_HEADS.get(h, str(h)) for h in created))
        )
    losses, baselines = metrics.get("validation", {}), metrics.get("baselines", {})
    for term in (term for term in LOSSES if term in losses):
        beside = f" (baseline {baselines[term]:.2f})" if term in baselines else ""
        lines.append((f"held-out examples, {LOSSES[term]} loss", f"{losses[term]:.2f}{beside}"))
    lines += [
        (f"held-out examples, {_SHARES[s]}", f"{losses[s]:.1%}") for s in _SHARES if s in losses
    ]
    words, before = metrics.get("whole_words", {}), metrics.get("before", {})
    for key in (key for key in _WHOLE_WORDS if key in words):
        beside = f" (before training {before[key]:.2f})" if key == "mlm" and before else ""
        lines.append((f"held-out words, {_WHOLE_WORDS[key]}", f"{words[key]:.2f}{beside}"))
    lines += comparison_rows(metrics.get("refresh", {}))
    return lines + [("note", note) for note in metrics.get("notes", ())]


def comparison_rows(compared: dict[str, Any]) -> list[tuple[str, str]]:
    """Of a version with the one that was published before it."""
    rows = [
        (f"{compared['measure']} on {text}", f"{losses['before']:.3f} → {losses['after']:.3f}")
        for key, text in COMPARED.items()
        if (losses := compared.get(key))
    ]
    if own := compared.get("task"):
        label = f"{SCORES[own['score']]} on the dev examples of {own['name']}"
        rows.append((label, f"{own['before']:.1%} → {own['after']:.1%}"))
    cosines = compared.get("cosine", {}).items()
    return rows + [(f"cosine of frequent {kind} with before", f"{c:.3f}") for kind, c in cosines]


def comparison_line(compared: dict[str, Any]) -> str:
    line = "; ".join(f"{label}: {value}" for label, value in comparison_rows(compared))
    return line and f"{line[0].upper()}{line[1:]}."


def cloze_rows(scores: dict[str, Any]) -> tuple[list[list[str]], list[str]]:
    """A table's rows and headers."""
    columns = {"p@1": "P@1", "majority": "majority", "shuffled": "entity vectors shuffled"}
    keys = [key for key in columns if key in scores]
    rows = [
        [name, f"{own['facts']:,}", *(f"{own[key]:.1%}" for key in keys)]
        for name, own in [*scores["relations"].items(), ("mean", scores)]
    ]
    return rows, ["relation", "facts", *(columns[key] for key in keys)]


def edit_label(piece: dict[str, Any]) -> str:
    """What became of a piece of an example, unless it is simply masked."""
    kind = {"mask": "", "sample": "sampled", "sentinel": piece["input"].strip()}
    kind["swap"] = f"{piece['input'].strip()} replaces"
    return " ".join(
        filter(None, [kind.get(piece["kind"], piece["kind"]), "n-gram" * ("ngram" in piece)])
    )

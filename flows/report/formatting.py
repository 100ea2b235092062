"""Formats counters and metrics for the terminal, the report and the model card."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from ...schemas.workspace.workspace import StageRecord
from .task_formatting import SCORE_LABELS, Line, Metrics, task_lines

LOSS_LABELS = {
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
    "tags": "mention tag",
    "drift": "drift",
    "retrieval": "entity retrieval",
    "next": "next-token",
    "previous": "previous-token",
    "joint": "token and entity",
    "unlikelihood": "unlikelihood",
    "repeats": "repeated 4-gram",
}
_ACCURACIES = {
    "hidden_entities": "masked entities predicted",
    "linked": "mentions linked as in the corpus",
    "swaps_found": "replaced mentions detected",
    "true_found": "true mentions accepted",
    "retrieved": "in-batch entity retrieval accuracy",
}
_WHOLE_WORD_LOSSES = {
    "mlm": "masked-LM loss",
    "sbo": "span boundary loss",
    "frequency": "baseline: token frequency",
    "other_context": "control: another example's context",
}
_HEADS = {
    "head": "masked-LM head",
    "next": "next-sentence head",
    "boundary": "span boundary head",
    "ngrams": "n-gram embeddings",
    "detector": "replaced-token head",
    "knowledge": "knowledge layers",
    "denoiser": "entity denoising head",
    "tagger": "mention tag head",
    "judge": "replaced-mention head",
    "reverse": "backward layers",
    "choices": "entity prediction head",
    "describer": "description encoder",
}
# Why a document is dropped, by the label of its `Split`. That class is not used here, because this
# module must not import Arrow.
DROP_REASONS = {
    "broken": "cannot be read",
    "not_text": "is a picture or another file with no prose",
    "empty": "has no text",
    "filtered": "does not match corpus.where",
    "too_short": "is shorter than corpus.filters.min_length",
    "too_long": "is longer than corpus.filters.max_length",
    "symbols": "exceeds corpus.filters.max_symbols",
    "repetition": "exceeds corpus.filters.max_repetition",
    "duplicate": "is identical to a document that was kept",
    "near_duplicate": "is nearly the same as a document that was kept",
    "overlap": "shares a passage with a document in an evaluation file",
    "redirect": "is a wiki redirect",
    "other_namespace": "is a wiki page outside the article namespace",
    "replaced": "was replaced by a later record with the same id",
    "excluded": "is named in corpus.exclude, or is a copy of one that is. Its text is not stored",
    "evaluation": "is in corpus.overlap.files, and is used only to find overlaps",
}
# The held-out sets on which the gate compares two versions.
COMPARED = {"pinned": "the held-out examples", "new": "new held-out text"}


def printable(text: str) -> str:
    """Escapes control characters, so that a user's text is one line and cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(
        repr(char)[1:-1] if unicodedata.category(char) == "Cc" else char for char in text
    )


def printable_lines(text: str) -> str:
    """Escapes control characters other than newlines and tabs."""
    return re.sub(r"[^\n\t]+", lambda match: printable(match[0]), text)


def duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 120:
        return f"{seconds / 60:.1f} min"
    return f"{seconds:.1f} s"


def pace(per_second: float) -> str:
    if per_second < 1:
        return f"{duration(1 / per_second)} each"
    if per_second < 100:
        return f"{per_second:.1f}/s"
    return f"{per_second:,.0f}/s"


def size(byte_count: float) -> str:
    for unit, unit_bytes in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= unit_bytes:
            return f"{byte_count / unit_bytes:,.1f} {unit}"
    return f"{byte_count:.0f} bytes"


def counters_line(counters: dict[str, int]) -> str:
    """Lists the counters, except for those of dropped documents."""
    return ", ".join(
        _count_phrase(name, count) for name, count in counters.items() if name not in DROP_REASONS
    )


def _count_phrase(counter: str, count: int) -> str:
    noun = "in the vocabulary" if counter == "vocabulary" else counter.replace("_", " ")
    if count == 1 and not noun.startswith("by "):
        noun = _singular(noun)
    return f"{count:,} {noun}"


def _singular(phrase: str) -> str:
    """The plural is the first word, as in "documents with entities", or else the last."""
    first, space, rest = phrase.partition(" ")
    for plural, singular in (("ies", "y"), ("ases", "as"), ("s", "")):
        if first.endswith(plural):
            return first.removesuffix(plural) + singular + space + rest
    return phrase.replace("ies", "y").removesuffix("s")


def drops_line(counters: dict[str, int]) -> str | None:
    drops = [f"{counters[reason]:,} {reason}" for reason in DROP_REASONS if counters.get(reason)]
    return f"Dropped: {', '.join(drops)}." if drops else None


def resources_line(resources: dict[str, float]) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in resources.items())


def record_line(record: StageRecord) -> str:
    """Summarises a stage by its counters, and a model by its version."""
    if dropped := sum(record.counters.get(reason, 0) for reason in DROP_REASONS):
        return counters_line(record.counters | {"dropped": dropped})
    return counters_line(record.counters) or f"version {record.path.rpartition('/')[2]}"


def metric_lines(metrics: Metrics) -> list[Line]:
    """Returns a label and a value for each score in a model's `metrics.json`."""
    if "task" in metrics:
        return task_lines(metrics)
    return [
        *_vector_lines(metrics),
        *_language_model_lines(metrics),
        *_network_lines(metrics),
        *_linker_lines(metrics),
        *comparison_rows(metrics.get("refresh", {})),
        *(("note", note) for note in metrics.get("notes", ())),
    ]


def _vector_lines(metrics: Metrics) -> Iterator[Line]:
    if "loss" in metrics:
        yield "training loss", f"{metrics['loss']:.4f}"
    if "explained" in metrics:
        yield "share of the matrix explained", f"{metrics['explained']:.1%}"
    tests = [("similarity", "spearman", ".3f"), ("analogies", "accuracy", ".1%")]
    for test, measure, number_format in tests:
        for name, scores in metrics.get(test, {}).items():
            value = "none" if scores[measure] is None else format(scores[measure], number_format)
            yield f"{name}, {measure}", f"{value} (coverage {scores['coverage']:.0%})"
    for split, ranks in metrics.get("ranking", {}).items():
        details = f"Hits@10 {ranks['hits@10']:.3f}, {ranks['triples']:,} triples"
        yield f"{split} triples, filtered MRR", f"{ranks['mrr']:.3f} ({details})"


def _language_model_lines(metrics: Metrics) -> Iterator[Line]:
    if "ngrams" in metrics:
        yield "n-grams by order", " + ".join(f"{count:,}" for count in metrics["ngrams"])
    if "from_vectors" in metrics:
        yield "embeddings initialised from vectors", f"{metrics['from_vectors']:,}"
    if datastore := metrics.get("store"):
        details = f"weight {datastore['weight']:g}, temperature {datastore['temperature']:.3g}"
        yield "datastore keys", f"{datastore['keys']:,} ({details})"
    if held_out := metrics.get("held_out"):
        details = f"{held_out['tokens']:,} tokens"
        if "base" in held_out:
            details += f", {held_out['base']:,.2f} without the datastore"
        yield "held-out perplexity", f"{held_out['perplexity']:,.2f} ({details})"


def _linker_lines(metrics: Metrics) -> Iterator[Line]:
    if synonyms := metrics.get("synonyms"):
        details = f"by characters alone {synonyms['characters']:.1%}, {synonyms['count']:,} names"
        yield "held-out synonyms, accuracy", f"{synonyms['encoder']:.1%} ({details})"
    if "sure_links" in metrics:
        yield "mentions that the detector learned from", f"{metrics['sure_links']:,}"


def _network_lines(metrics: Metrics) -> Iterator[Line]:
    if created := metrics.get("created"):
        heads = ", ".join(_HEADS.get(head, str(head)) for head in created)
        yield "newly initialised", heads

    validation = metrics.get("validation", {})
    baselines = metrics.get("baselines", {})
    for term, label in LOSS_LABELS.items():
        if term in validation:
            baseline = f" (baseline {baselines[term]:.2f})" if term in baselines else ""
            yield f"held-out examples, {label} loss", f"{validation[term]:.2f}{baseline}"
    for term, label in _ACCURACIES.items():
        if term in validation:
            yield f"held-out examples, {label}", f"{validation[term]:.1%}"

    whole_words = metrics.get("whole_words", {})
    for term, label in _WHOLE_WORD_LOSSES.items():
        if term in whole_words:
            value = f"{whole_words[term]:.2f}"
            if term == "mlm" and metrics.get("before"):
                value += f" (before training {metrics['before'][term]:.2f})"
            yield f"held-out words, {label}", value


def comparison_rows(compared: Metrics) -> list[Line]:
    """Compares a version with the one that was published before it."""
    rows = []
    for key, held_out_set in COMPARED.items():
        if losses := compared.get(key):
            label = f"{compared['measure']} on {held_out_set}"
            rows.append((label, f"{losses['before']:.3f} → {losses['after']:.3f}"))
    if task := compared.get("task"):
        label = f"{SCORE_LABELS[task['score']]} on the dev examples of {task['name']}"
        rows.append((label, f"{task['before']:.1%} → {task['after']:.1%}"))
    for items, cosine in compared.get("cosine", {}).items():
        rows.append((f"cosine of frequent {items} with the previous version", f"{cosine:.3f}"))
    return rows


def comparison_line(compared: Metrics) -> str:
    line = "; ".join(f"{label}: {value}" for label, value in comparison_rows(compared))
    return f"{line[0].upper()}{line[1:]}." if line else ""


def cloze_rows(scores: Metrics) -> tuple[list[list[str]], list[str]]:
    """Returns the rows and the headers of a table of cloze accuracy by relation."""
    columns = {"p@1": "P@1", "majority": "majority", "shuffled": "entity vectors shuffled"}
    keys = [key for key in columns if key in scores]
    rows = [
        [name, f"{relation['facts']:,}", *(f"{relation[key]:.1%}" for key in keys)]
        for name, relation in [*scores["relations"].items(), ("mean", scores)]
    ]
    return rows, ["relation", "facts", *(columns[key] for key in keys)]


def edit_label(piece: dict[str, Any]) -> str:
    """Says how a piece of an example was corrupted. Plain masking needs no label."""
    replacement = piece["input"].strip()
    labels = {
        "mask": "",
        "sample": "sampled",
        "sentinel": replacement,
        "swap": f"{replacement} replaces",
    }
    label = labels.get(piece["kind"], piece["kind"])
    return f"{label} n-gram".lstrip() if "ngram" in piece else label

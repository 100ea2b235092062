"""An encoder's held-out losses, each beside what no reading of the context could lower."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from ...transforms.text.tokenizers.shards import token_frequencies
from ...transforms.text.tokenizers.tokenizer import SpecialTokens
from ..distributed import ProcessGroup
from ..job import Job
from ..neural.examples import Examples, LinkedExamples, MismatchedContexts
from ..neural.loop import evaluate, micro_batches
from ..neural.objective import Objective
from ..neural.parallelize import Replica

BASELINE_TOKENS = 2 << 20  # of training examples, whose answers are counted


def examples_of(
    job: Job, stream: str, frame: SpecialTokens, kind: type[Examples] | None = None
) -> Examples:
    kind = kind or (LinkedExamples if job.settings.reads_mentions else Examples)
    return kind(job.inputs["masks"].parts, job.inputs["shards"].parts, stream, frame)


def score(job: Job, objective: Objective, frame: SpecialTokens) -> dict[str, Any]:
    if not len(validation := examples_of(job, "validation", frame)):
        return {}
    losses = _losses(job, objective, validation)
    baselines = _baselines(job, objective, examples_of(job, "train", frame), validation)
    if share := losses.get("replaced"):  # the best that one answer for every token can do
        term = "rtd" if "rtd" in losses else "swaps"
        baselines[term] = -sum(p * math.log(p) for p in (share, 1 - share) if p)
    for term in [term for term in losses if term.endswith("_baseline")]:
        baselines[term.removesuffix("_baseline")] = losses.pop(term)
    found = {
        "validation": losses,
        "baselines": baselines,
        "whole_words": probe(job, objective, frame),
    }
    return {name: scores for name, scores in found.items() if scores}


def probe(job: Job, objective: Objective, frame: SpecialTokens) -> dict[str, Any]:
    """On the held-out whole words that all methods share."""
    words, plain = examples_of(job, "probe", frame), objective.for_probe()
    if not (plain and len(words) and len(tokens := words.batch(range(len(words))).targets.token)):
        return {}
    others = examples_of(job, "probe", frame, MismatchedContexts)
    return _losses(job, plain, words) | {
        "frequency": float(-np.log(_token_chances(job, 0)[tokens]).mean()),
        "other_context": _losses(job, plain, others)["mlm"],
        "tokens": len(tokens),
    }


def _losses(job: Job, objective: Objective, examples: Examples) -> dict[str, float]:
    """Each worker has the whole network here, and scores its share."""
    plain = job.compute.model_copy(update={"compile": False, "activation_checkpointing": False})
    network = Replica(
        objective, replace(job, process_group=ProcessGroup(), compute=plain), job.process_group.size
    )
    return evaluate(job, network, micro_batches(job, examples))


def _token_chances(job: Job, classes: int) -> np.ndarray:
    counts = token_frequencies(job.inputs["shards"].parts)
    counts = np.pad(counts, (0, max(0, classes - len(counts)))) + 1
    return counts / counts.sum()


def _baselines(
    job: Job, objective: Objective, training: Examples, validation: Examples
) -> dict[str, float]:
    """Each loss when answers are predicted by how often training had them.

    Witten-Bell smoothing falls back on the corpus's token frequencies.
    """
    seen = _answers(objective, training, BASELINE_TOKENS // job.settings.length)
    baselines = {}
    for term, answers in _answers(objective, validation, len(validation)).items():
        if len(answers):
            counts = np.bincount(seen.get(term, answers[:0]), minlength=answers.max() + 1)
            distinct = max(1, np.count_nonzero(counts))
            fallback = distinct * _token_chances(job, len(counts))[answers]
            chances = (counts[answers] + fallback) / (counts.sum() + distinct)
            baselines[term] = float(-np.log(chances).mean())
    return baselines


def _answers(objective: Objective, examples: Examples, most: int) -> dict[str, np.ndarray]:
    found, rows = defaultdict(list), range(min(most, len(examples)))
    for start in rows[::16]:
        for term, answers in objective.answers(examples.batch(rows[start : start + 16])).items():
            found[term].append(answers)
    return {term: np.concatenate(each) for term, each in found.items()}

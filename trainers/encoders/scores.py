"""An encoder's held-out losses, each beside a baseline that does not read the context."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ...schemas.methods.encoders import DenoisingSettings
from ...transforms.text.tokenizers.shards import token_frequencies
from ...transforms.text.tokenizers.tokenizer import SpecialTokens
from ..distributed import ProcessGroup
from ..job import Job
from ..neural.examples import Examples, LinkedExamples, MismatchedContexts
from ..neural.loading import micro_batches
from ..neural.loop import evaluate
from ..neural.objective import Objective
from ..neural.parallelize import Replica

BASELINE_TOKENS = 2 << 20  # The baselines count the answers in this much training text.
ROWS_PER_READ = 16
BLOCKS = 20  # of the held-out words, whose losses give a verdict its interval

Scores = dict[str, float]


def open_examples(
    job: Job[DenoisingSettings],
    stream: str,
    special: SpecialTokens,
    reader: type[Examples] | None = None,
) -> Examples:
    if reader is None:
        reader = LinkedExamples if job.settings.reads_mentions else Examples
    return reader(job.inputs["masks"].parts, job.inputs["shards"].parts, stream, special)


def held_out_scores(
    job: Job[DenoisingSettings], objective: Objective, special: SpecialTokens
) -> dict[str, Scores]:
    validation = open_examples(job, "validation", special)
    if not len(validation):
        return {}
    losses = _mean_losses(job, objective, validation)
    training = open_examples(job, "train", special)
    baselines = _frequency_baselines(job, objective, training, validation)
    if replaced_share := losses.get("replaced"):
        # A detector that gives every token the same answer can do no better than this entropy.
        term = "rtd" if "rtd" in losses else "swaps"
        baselines[term] = -sum(p * math.log(p) for p in (replaced_share, 1 - replaced_share) if p)
    # An objective may compute a baseline itself, as a term of weight 0.
    for term in list(losses):
        if term.endswith("_baseline"):
            baselines[term.removesuffix("_baseline")] = losses.pop(term)
    sections = {
        "validation": losses,
        "baselines": baselines,
        "whole_words": whole_word_scores(job, objective, special),
    }
    return {name: scores for name, scores in sections.items() if scores}


def whole_word_scores(
    job: Job[DenoisingSettings], objective: Objective, special: SpecialTokens
) -> dict[str, Any]:
    """The loss on the held-out whole words that all methods share, and two controls.

    `blocks` has the summed losses of each block of rows, so that two models can be paired.
    """
    examples = open_examples(job, "probe", special)
    masked_lm = objective.for_probe()
    if masked_lm is None or not len(examples):
        return {}
    tokens = examples.batch(range(len(examples))).targets.token
    if not len(tokens):
        return {}
    mismatched = open_examples(job, "probe", special, MismatchedContexts)
    frequency_losses = -np.log(_unigram_probabilities(job))
    network = _whole_network(job, masked_lm)
    sums: Scores = defaultdict(float)
    counts: dict[str, int] = defaultdict(int)
    blocks: dict[str, list[float]] = {"mlm": [], "frequency": [], "tokens": []}
    for rows in _blocks(len(examples)):
        means = evaluate(job, network, micro_batches(job, examples, rows.start, len(rows)))
        batch = examples.batch(rows)
        block_counts = masked_lm.counts(batch)
        for term, loss in means.items():
            sums[term] += loss * block_counts[term]
            counts[term] += block_counts[term]
        targets = batch.targets.token
        blocks["mlm"].append(means.get("mlm", 0.0) * len(targets))
        blocks["frequency"].append(float(frequency_losses[targets].sum()))
        blocks["tokens"].append(len(targets))
    return {term: sums[term] / counts[term] for term in sums} | {
        "frequency": float(frequency_losses[tokens].mean()),
        "other_context": _mean_losses(job, masked_lm, mismatched)["mlm"],
        "tokens": len(tokens),
        "blocks": blocks,
    }


def _blocks(row_count: int) -> list[range]:
    count = min(BLOCKS, row_count)
    bounds = [row_count * block // count for block in range(count + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds)]


def _mean_losses(job: Job[DenoisingSettings], objective: Objective, examples: Examples) -> Scores:
    return evaluate(job, _whole_network(job, objective), micro_batches(job, examples))


def _whole_network(job: Job[DenoisingSettings], objective: Objective) -> Replica:
    """Each worker has the whole network here, and scores its share of the examples."""
    compute = job.compute.model_copy(update={"compile": False, "activation_checkpointing": False})
    single_worker = replace(job, process_group=ProcessGroup(), compute=compute)
    return Replica(objective, single_worker, workers=job.process_group.size)


def _unigram_probabilities(job: Job[DenoisingSettings], min_classes: int = 0) -> np.ndarray:
    """The corpus's token frequencies, with add-one smoothing."""
    counts = token_frequencies(job.inputs["shards"].parts)
    counts = np.pad(counts, (0, max(0, min_classes - len(counts)))) + 1
    return counts / counts.sum()


def _frequency_baselines(
    job: Job[DenoisingSettings], objective: Objective, training: Examples, validation: Examples
) -> Scores:
    """Each loss when answers are predicted only by how often training had them.

    Witten-Bell smoothing falls back on the corpus's token frequencies.
    """
    max_rows = BASELINE_TOKENS // job.settings.length
    training_answers = _answers(objective, training, max_rows)
    baselines = {}
    for term, answers in _answers(objective, validation, len(validation)).items():
        if not len(answers):
            continue
        counts = np.bincount(training_answers.get(term, answers[:0]), minlength=answers.max() + 1)
        distinct = max(1, np.count_nonzero(counts))
        fallback = distinct * _unigram_probabilities(job, len(counts))[answers]
        probabilities = (counts[answers] + fallback) / (counts.sum() + distinct)
        baselines[term] = float(-np.log(probabilities).mean())
    return baselines


def _answers(objective: Objective, examples: Examples, max_rows: int) -> dict[str, np.ndarray]:
    rows = range(min(max_rows, len(examples)))
    by_term = defaultdict(list)
    for start in rows[::ROWS_PER_READ]:
        batch = examples.batch(rows[start : start + ROWS_PER_READ])
        for term, answers in objective.answers(batch).items():
            by_term[term].append(answers)
    return {term: np.concatenate(arrays) for term, arrays in by_term.items()}

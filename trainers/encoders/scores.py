"""An encoder's held-out losses, each beside a baseline that does not read the context."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ...schemas.methods.encoders import DenoisingSettings
from ...transforms.text.tokenizers.shards import token_frequencies
from ...transforms.text.tokenizers.tokenizer import SpecialTokens
from ..distributed import ProcessGroup
from ..job import Job
from ..neural.examples import Examples, LinkedExamples, MismatchedContexts
from ..neural.loop import evaluate, micro_batches
from ..neural.objective import Objective
from ..neural.parallelize import Replica

BASELINE_TOKENS = 2 << 20  # The baselines count the answers in this much training text.
ROWS_PER_READ = 16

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
) -> Scores:
    """The loss on the held-out whole words that all methods share, and two controls."""
    examples = open_examples(job, "probe", special)
    masked_lm = objective.for_probe()
    if masked_lm is None or not len(examples):
        return {}
    tokens = examples.batch(range(len(examples))).targets.token
    if not len(tokens):
        return {}
    mismatched = open_examples(job, "probe", special, MismatchedContexts)
    return _mean_losses(job, masked_lm, examples) | {
        "frequency": float(-np.log(_unigram_probabilities(job)[tokens]).mean()),
        "other_context": _mean_losses(job, masked_lm, mismatched)["mlm"],
        "tokens": len(tokens),
    }


def _mean_losses(job: Job[DenoisingSettings], objective: Objective, examples: Examples) -> Scores:
    """Each worker has the whole network here, and scores its share of the examples."""
    compute = job.compute.model_copy(update={"compile": False, "activation_checkpointing": False})
    single_worker = replace(job, process_group=ProcessGroup(), compute=compute)
    network = Replica(objective, single_worker, workers=job.process_group.size)
    return evaluate(job, network, micro_batches(job, examples))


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

"""A fine-tuned model's error on labelled examples: 1 minus its task's main score."""

import json
from pathlib import Path

import numpy as np

from ...schemas.errors import TextmillError
from ..loading import load
from ..tasks.metrics import metric_named
from .score import GateScore, ScoringContext

RESAMPLES = 100


def task_error(folder: Path, examples: list[str], _: ScoringContext) -> GateScore | None:
    model = load(folder)
    records = [json.loads(example) for example in examples]
    try:
        counts = model.measured(records, model.head.predict(records))[1]  # a row for each example
    except TextmillError:  # The model's labels have a different form from the examples'.
        return None
    main_score = metric_named(model.head.measure).main
    random = np.random.default_rng(0)
    resamples = (random.integers(len(counts), size=len(counts)) for _ in range(RESAMPLES))
    bootstrap_scores = [main_score(counts[rows]) for rows in resamples]
    return GateScore(loss=1 - float(main_score(counts)), noise=float(np.std(bootstrap_scores)))

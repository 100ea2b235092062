"""A fine-tuned model's error on labelled examples: 1 less its task's main score."""

import json
from pathlib import Path

import numpy as np

from ...schemas.errors import TextmillError
from ..loading import load
from ..tasks.metrics import metric_named
from .score import GateScore, ScoringContext

RESAMPLES = 100


def task_error(folder: Path, examples: list[str], _: ScoringContext) -> GateScore | None:
    model, truth = load(folder), [*map(json.loads, examples)]
    try:
        rows = model.measured(truth, model.head.predict(truth))[1]
    except TextmillError:  # its labels are of another shape than those of the examples
        return None
    main, random = metric_named(model.head.measure).main, np.random.default_rng(0)
    resampled = [main(rows[random.integers(len(rows), size=len(rows))]) for _ in range(RESAMPLES)]
    return GateScore(1 - float(main(rows)), noise=float(np.std(resampled)))

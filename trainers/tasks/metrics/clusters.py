"""MUC, B-cubed and CEAF by entities, as Pradhan et al. (2014) define them, and their mean.

A cluster of one mention counts on neither side, as in OntoNotes and CorefUD.
"""

import numpy as np

from .labels import Examples, Rows, f1_of, share

NAMES = ("muc", "b_cubed", "ceaf")


def rows(truth: Examples, found: Examples) -> Rows:
    """For each measure, the two sides of its recall, and then those of its precision."""
    from scipy.optimize import linear_sum_assignment

    counted = []
    for pair in zip(truth, found, strict=True):
        true, own = ([{*map(tuple, c)} for c in each["clusters"] if len(c) > 1] for each in pair)
        shared = np.array([len(a & b) for a in true for b in own]).reshape(len(true), len(own))
        sizes = [np.array([*map(len, side)]) for side in (true, own)]
        likeness = 2 * shared / np.add.outer(*sizes)
        best = likeness[linear_sum_assignment(likeness, maximize=True)].sum()
        sides = [
            [
                ((met - 1).clip(0).sum(), (size - 1).sum()),
                (((met**2).sum(axis=1) / size).sum(), size.sum()),
                (best, len(size)),
            ]
            for met, size in zip((shared, shared.T), sizes, strict=True)
        ]
        counted.append(np.array(sides).transpose(1, 0, 2).ravel().tolist())
    return counted


def scores(rows: np.ndarray) -> dict[str, float]:
    sums = rows.sum(axis=0).reshape(len(NAMES), 2, 2)
    each = [f1_of(share(*precision), share(*recall)) for recall, precision in sums]
    return {"f1": sum(each) / len(each), **dict(zip(NAMES, each, strict=True))}

"""By how much a model's held-out loss is below a reference's, with a paired interval."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

MIN_UNITS = 5  # Fewer say too little about their own variance.
DIGITS = 6  # What is stored must not depend on the order of a sum.

Reference = Literal["start", "frequencies", "unigram", "chance"]


class PairedLosses(NamedTuple):
    """The summed losses of two models on each independent unit of text, such as a document."""

    model: np.ndarray
    reference: np.ndarray
    sizes: np.ndarray  # the tokens, bytes or words that each sum is over
    unit: str

    def by_document(self, documents: Sequence[bytes]) -> "PairedLosses":
        """Adds up the passages of each document. A few long documents stay in passages."""
        numbers = {document: number for number, document in enumerate(dict.fromkeys(documents))}
        if len(numbers) < MIN_UNITS:
            return self
        groups = [numbers[document] for document in documents]
        return PairedLosses(
            model=np.bincount(groups, self.model),
            reference=np.bincount(groups, self.reference),
            sizes=np.bincount(groups, self.sizes),
            unit="documents",
        )


class HeldOutGain(NamedTuple):
    """It is stored in `metrics.json`."""

    against: Reference
    measure: str
    loss: float
    reference_loss: float
    interval: tuple[float, float] | None  # 95%, of `reference_loss - loss`
    units: int
    unit: str


def held_out_gain(losses: PairedLosses, against: Reference, measure: str) -> HeldOutGain:
    """The gain is a ratio of two sums, whose variance is that of the delta method."""
    from scipy.special import stdtrit

    has_text = losses.sizes > 0
    sizes = losses.sizes[has_text]
    gains = (losses.reference - losses.model)[has_text]
    units, total = len(sizes), sizes.sum()
    gain = gains.sum() / total
    interval = None
    if units >= MIN_UNITS and np.isfinite(gain):
        error = np.sqrt(units * np.var(gains - gain * sizes, ddof=1)) / total
        margin = stdtrit(units - 1, 0.975) * error
        interval = (_rounded(gain - margin), _rounded(gain + margin))
    return HeldOutGain(
        against=against,
        measure=measure,
        loss=_rounded(losses.model.sum() / total),
        reference_loss=_rounded(losses.reference.sum() / total),
        interval=interval,
        units=units,
        unit=losses.unit,
    )


def _rounded(value: float) -> float:
    return round(float(value), DIGITS)

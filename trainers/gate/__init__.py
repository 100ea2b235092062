"""How the gate scores a version of each family of model.

A measure opens a stored version as a user would, and gives it raw examples. So two versions can be
compared even if they have different vocabularies.
"""

from pathlib import Path
from typing import Literal, NamedTuple

from ...schemas.lazy import resolve
from .score import GateScore, ScoringContext


class GateMetric(NamedTuple):
    name: str  # of the loss
    examples: Literal["texts", "triples", "labels"]
    function: str

    def score(self, folder: Path, examples: list[str], context: ScoringContext) -> GateScore | None:
        """None if the examples are too few to judge on."""
        return resolve(self.function, __package__)(folder, examples, context) if examples else None


_CONTEXT_ERROR = GateMetric("context error", "texts", ".vectors:context_error")
_BY_KIND = {
    "vectors": _CONTEXT_ERROR,
    "language": GateMetric("bits per byte", "texts", ".language:bits_per_byte"),
    "encoder": GateMetric("bits per masked byte", "texts", ".encoders:bits_per_masked_byte"),
    "task": GateMetric("error", "labels", ".tasks:task_error"),
}
_BY_METHOD = {
    "wikipedia2vec": _CONTEXT_ERROR,
    "transe": GateMetric("1 - MRR", "triples", ".triples:ranking_error"),
    "blink": GateMetric("retrieval loss", "texts", ".mentions:retrieval_loss"),
}


def measure_of(method: str, kind: str) -> GateMetric:
    return _BY_METHOD.get(method) or _BY_KIND[kind]

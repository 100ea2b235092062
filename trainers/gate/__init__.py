"""How the gate scores a version of each family of model.

A metric opens a stored version as a user would, and gives it raw examples. So two versions can be
compared even if they have different vocabularies.
"""

from pathlib import Path
from typing import Literal, NamedTuple

from ...schemas.lazy import resolve
from .score import GateScore, ScoringContext


class GateMetric(NamedTuple):
    name: str  # what the loss is called in reports
    examples: Literal["texts", "triples", "labels"]
    function: str  # as `module:name`, so that only the metrics in use are imported

    def score(self, folder: Path, examples: list[str], context: ScoringContext) -> GateScore | None:
        """Scores the version in this folder, or returns None if there are too few examples."""
        if not examples:
            return None
        return resolve(self.function, __package__)(folder, examples, context)


_CONTEXT_ERROR = GateMetric(
    name="context error", examples="texts", function=".vectors:context_error"
)
_BY_KIND = {
    "vectors": _CONTEXT_ERROR,
    "language": GateMetric(
        name="bits per byte", examples="texts", function=".language:bits_per_byte"
    ),
    "encoder": GateMetric(
        name="bits per masked byte", examples="texts", function=".encoders:bits_per_masked_byte"
    ),
    "embedder": GateMetric(name="search error", examples="texts", function=".search:search_error"),
    "linker": GateMetric(name="linking error", examples="texts", function=".links:linking_error"),
    "task": GateMetric(name="error", examples="labels", function=".tasks:task_error"),
}
_BY_METHOD = {
    "wikipedia2vec": _CONTEXT_ERROR,
    "transe": GateMetric(name="1 - MRR", examples="triples", function=".triples:ranking_error"),
    "blink": GateMetric(
        name="retrieval loss", examples="texts", function=".mentions:retrieval_loss"
    ),
}


def gate_metric_for(method: str, kind: str) -> GateMetric:
    return _BY_METHOD.get(method) or _BY_KIND[kind]

"""The settings of the embedders that are trained for search."""

import operator
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from ..config.settings import Settings, method_field
from .neural import WARM_START_DEFAULTS, NeuralSettings


class SearchPairs(Settings):
    """The settings of the `search_pairs` stage."""

    language: str
    seed: int


class EmbedderSettings(NeuralSettings):
    """An example is a passage with a few of its queries, and `batch` counts passages."""

    decodes: ClassVar[bool] = False

    links: bool | None = Field(
        default=None,
        description="Also take the names and descriptions of the entities that a passage mentions "
        "as its queries. If unset, it does so if the recipe has `knowledge`.",
    )
    language: str | None = Field(
        default=None,
        description="The language whose stemmer BM25 uses. If unset, it is that of `words`.",
    )
    passages: int = Field(
        default=20_000,
        ge=8,
        le=10_000_000,
        description="The most passages to train on, which are a random sample of the corpus. The "
        "starting model embeds each of them once.",
    )
    dimensions: list[PositiveInt] = Field(
        default=[],
        exclude_if=operator.not_,
        description="Shorter lengths at which a vector's first numbers should also serve for "
        "search, such as `[128, 64]` (Matryoshka embeddings).",
    )

    @property
    def reads_mentions(self) -> bool:
        return bool(self.links)

    @classmethod
    def warm_start_defaults(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return WARM_START_DEFAULTS | dict(dropout=0.0, warmup=50, decay=0.7, weight_decay=0.0)

    @model_validator(mode="after")
    def _check_embedder(self) -> Self:
        if not self.init:
            raise ValueError(
                f"{self.method_name} needs a model to start from, as in "
                "`init: sentence-transformers/all-MiniLM-L6-v2`."
            )
        if self.dropout:
            raise ValueError(f"{self.method_name} has no dropout. Take out that key.")
        if self.batch < 2:
            raise ValueError("batch must be at least 2, since its passages are compared.")
        return self


class ContrastiveSettings(EmbedderSettings):
    """A sentence embedder that is adapted to search your text."""

    rate_times_width = 0.0384  # all-MiniLM-L6-v2 gets 0.0001.
    warm_start_epochs = 8

    method: Literal["contrastive"] = method_field("contrastive")

    @classmethod
    def warm_start_defaults(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return super().warm_start_defaults(fields) | dict(steps=1_000, batch=16)


class StaticSettings(EmbedderSettings):
    """A table of token vectors that is distilled from an embedder, for fast search on a CPU."""

    warm_start_epochs = 30

    method: Literal["static"] = method_field("static")

    @classmethod
    def warm_start_defaults(cls, fields: dict[str, Any]) -> dict[str, Any]:
        defaults = dict(steps=1_000, batch=128, micro_batch=128, length=512, rate=0.01)
        return super().warm_start_defaults(fields) | defaults

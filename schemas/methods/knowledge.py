"""The settings of the methods that read a knowledge base."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ..config.refresh import Refresh
from ..config.settings import ModelSettings, method_named, with_default
from ..config.tokens import Lexicon
from .encoders import DenoisingSettings, EncoderSettings
from .vectors import VectorSettings, Word2VecSettings

GROUP_SIZE = 32


class EntityVectorsSettings(ModelSettings):
    """A model that gives entities a vector each."""


class TransESettings(VectorSettings, EntityVectorsSettings):
    """Entity vectors between which each relation is one step (Bordes et al. 2013)."""

    unit = "epochs"

    method: Literal["transe"] = method_named("transe")
    epochs: int | None = Field(
        default=None,
        ge=1,
        description="Passes over the triples. Unset: 10, or as many as make 500 steps.",
    )
    loss: Literal["softmax", "margin"] = Field(
        default="softmax",
        description="A `softmax` over the negatives, or the paper's `margin` against one.",
    )
    negatives: int = Field(default=1024, ge=1, description="Entities that a batch is told from.")
    margin: float = Field(default=1, gt=0, description="Of the `margin` loss.")
    batch: int = Field(default=512, ge=1, description="Triples in a step.")
    rate: float = Field(
        default=0.3, gt=0, description="AdaGrad's learning rate. It falls to 0 in the second half."
    )

    def continued(self, refresh: Refresh) -> Self:
        epochs = refresh.epochs or (self.epochs and math.ceil(self.epochs / 3))
        return self.model_copy(update={"epochs": epochs, "rate": self.rate * refresh.rate_scale})


class Wikipedia2VecSettings(Word2VecSettings, EntityVectorsSettings):
    """Words and entities in one space, from text, mentions and links (Yamada et al. 2016)."""

    method: Literal["wikipedia2vec"] = method_named("wikipedia2vec")
    loss: Literal["negative"] = Field(  # pyright: ignore[reportIncompatibleVariableOverride]
        default="negative", description="Only `negative` sampling."
    )
    min_entity_count: int | None = Field(
        default=None,
        ge=1,
        description="Entities with fewer mentions and links get no vector. Unset, it is 5, or 1 "
        "if 5 would leave fewer than 1,000.",
    )
    anchors: bool = Field(default=True, description="An entity predicts the words around it.")
    graph: bool = Field(default=True, description="An entity predicts those that it is linked to.")


class BlinkSettings(EncoderSettings, EntityVectorsSettings):
    """Two encoders that bring a mention and its entity's description together (Wu et al. 2020)."""

    reads_mentions = True
    group_size = GROUP_SIZE

    method: Literal["blink"] = method_named("blink")
    hard_negatives: int = Field(
        default=2, ge=0, description="Other candidates of each mention that join its group."
    )

    def masks(self) -> dict[str, Any]:
        return {"length": self.length, "hide": "mention"}


def _fact_share(default: float) -> Any:
    about = "Share of the examples in which a triple's tail is picked first, if its head is near."
    return Field(default=default, ge=0, le=1, description=about)


def _share(default: float, units: str) -> Any:
    return Field(
        default=default,
        ge=0,
        le=1,
        description=f"Share of the examples in which {units} are picked before any word.",
    )


class ErnieBaiduSettings(Lexicon, EncoderSettings):
    """An encoder trained on masked words, phrases and entities (Sun et al. 2019)."""

    method: Literal["ernie-baidu"] = method_named("ernie-baidu")
    entity_share: float = _share(0.5, "mentions")
    phrase_share: float = _share(0.25, "the lexicon's phrases")

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.entity_share + self.phrase_share > 1:
            raise ValueError("entity_share and phrase_share come to more than 1")
        return self

    def masks(self) -> dict[str, Any]:
        shares = self.model_dump(include={"entity_share", "phrase_share"})
        return super().masks() | shares | dict(hide="units")


class SalientSpansSettings(EncoderSettings):
    """An encoder, or T5, that restores one name or date in each sentence (Guu et al. 2020)."""

    method: Literal["salient-spans"] = method_named("salient-spans")
    decoder: bool = Field(
        default=False, description="Train a T5. With `init`, the checkpoint decides."
    )
    fact_share: float = _fact_share(0)

    @property
    def decodes(self) -> bool:
        return self.decoder

    def masks(self) -> dict[str, Any]:
        hide = "salient-sentinels" if self.decoder else "salient"
        return {"length": self.length, "hide": hide, "fact_share": self.fact_share}


class EntityEncoderSettings(EncoderSettings):
    """An encoder that is shown the vectors of the entities in its text."""

    reads_mentions = True

    vectors: str | None = Field(
        default=None,
        description="The model whose entity vectors it reads. Unset: the recipe's first, or else "
        "a `transe` that is added as `entity-vectors`.",
    )
    masking: Literal["units", "salient", "tokens"] = Field(
        default="units",
        description="`units` are whole words, and mentions first in half of the examples. "
        "`salient` is one mention in each sentence. The paper has `tokens`.",
    )
    fact_share: float = _fact_share(0.75)
    next_sentence: bool = Field(
        default=True, description="Train on BERT's sentence pairs, with its loss on them."
    )

    def masks(self) -> dict[str, Any]:
        how = dict(hide=self.masking, layout="pairs" if self.next_sentence else "single")
        return (
            super().masks() | how | dict(merge=False, entity_share=0.5, fact_share=self.fact_share)
        )


class ErnieThuSettings(EntityEncoderSettings):
    """An encoder whose upper layers fuse tokens with entities (Zhang et al. 2019)."""

    group_size = GROUP_SIZE

    method: Literal["ernie-thu"] = method_named("ernie-thu")
    knowledge_layers: int | None = Field(
        default=None,
        ge=1,
        description="How many of the last layers read entities. Unset: half, and at least 2.",
    )
    masks_attend: bool = Field(
        default=True,
        description="A mask attends to the entities directly. In the paper, none does.",
    )


class KnowBertSettings(EntityEncoderSettings):
    """An encoder with a block that links mentions and attends to them (Peters et al. 2019)."""

    method: Literal["knowbert"] = method_named("knowbert")
    layer: int | None = Field(
        default=None,
        ge=1,
        description="The layers below the block. Unset: five sixths, as 10 of 12.",
    )


class WklmSettings(EncoderSettings):
    """An encoder that tells true mentions from replaced ones (Xiong et al. 2020)."""

    method: Literal["wklm"] = method_named("wklm")
    mask_rate: float = with_default(DenoisingSettings, "mask_rate", 0.05)

    def masks(self) -> dict[str, Any]:
        return super().masks() | dict(hide="swaps")

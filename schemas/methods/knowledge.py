"""The settings of the methods that read a knowledge base."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ..config.refresh import Refresh
from ..config.settings import ModelSettings, method_field, with_default
from ..config.tasks import name_epochs_field
from ..config.tokens import Lexicon
from .encoders import DenoisingSettings, EncoderSettings
from .neural import WarmStartSettings
from .vectors import VectorSettings, Word2VecSettings

# The number of examples whose entities serve as each other's in-batch negatives.
GROUP_SIZE = 32


class EntityVectorsSettings(ModelSettings):
    """A model that learns a vector for each entity."""


class TransESettings(VectorSettings, EntityVectorsSettings):
    """Entity vectors in which each relation is a translation (Bordes et al. 2013)."""

    unit = "epochs"

    method: Literal["transe"] = method_field("transe")
    epochs: int | None = Field(
        default=None,
        ge=1,
        description="The number of passes over the triples. If unset, it is 10, or as many as make "
        "500 steps.",
    )
    loss: Literal["softmax", "margin"] = Field(
        default="softmax",
        description="The loss: a `softmax` over all negatives, or the paper's `margin` ranking "
        "loss against one negative.",
    )
    negatives: int = Field(
        default=1024,
        ge=1,
        description="The number of entities that are sampled as negatives for each batch.",
    )
    margin: float = Field(
        default=1, gt=0, description="The margin of the ranking loss, with `loss: margin`."
    )
    batch: int = Field(default=512, ge=1, description="The batch size, in triples for each step.")
    rate: float = Field(
        default=0.3,
        gt=0,
        description="AdaGrad's learning rate. It decays to 0 in the second half of training.",
    )

    def continued(self, refresh: Refresh) -> Self:
        epochs = refresh.epochs
        if epochs is None and self.epochs is not None:
            epochs = math.ceil(self.epochs / 3)
        return self.model_copy(update={"epochs": epochs, "rate": self.rate * refresh.rate_scale})


class Wikipedia2VecSettings(Word2VecSettings, EntityVectorsSettings):
    """Words and entities in one space, from text, mentions and links (Yamada et al. 2016)."""

    method: Literal["wikipedia2vec"] = method_field("wikipedia2vec")
    loss: Literal["negative"] = Field(  # pyright: ignore[reportIncompatibleVariableOverride]
        default="negative",
        description="The loss, which for this method can only be `negative` sampling.",
    )
    min_entity_count: int | None = Field(
        default=None,
        ge=1,
        description="Entities with fewer mentions and links than this get no vector. If unset, it "
        "is 5, or 1 if 5 would leave fewer than 1,000 entities.",
    )
    anchors: bool = Field(
        default=True,
        description="Train the anchor context model, in which an entity predicts the words around "
        "its mentions.",
    )
    graph: bool = Field(
        default=True,
        description="Train the link graph model, in which an entity predicts the entities that it "
        "is linked to.",
    )


class BlinkSettings(EncoderSettings, EntityVectorsSettings):
    """A bi-encoder that matches mentions with entity descriptions (Wu et al. 2020)."""

    reads_mentions = True
    group_size = GROUP_SIZE
    warm_start_epochs = None  # Its task is new to a checkpoint, however little text there is.

    method: Literal["blink"] = method_field("blink")
    hard_negatives: int = Field(
        default=2,
        ge=0,
        description="The number of each mention's wrong candidates that are added to the in-batch "
        "negatives.",
    )

    @classmethod
    def warm_start_defaults(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return super().warm_start_defaults(fields) | {"steps": 1_000}

    def masks(self) -> dict[str, Any]:
        return {"length": self.length, "hide": "mention", "fill": self.fill}


class TrainedLinkerSettings(WarmStartSettings):
    """A linker that needs no labels: it learns from the table's synonyms and from sure links."""

    unit = "steps"

    method: Literal["linker"] = method_field("linker")
    init: str | None = Field(
        default=None,
        min_length=1,
        description="The encoder that the mention detector starts from: a hub `name[@revision]`, a "
        "folder, or a model that is listed above this one. If unset, it is a small new LSTM.",
    )
    name_epochs: float = name_epochs_field()
    detector: bool = Field(
        default=False,
        description="Also train a mention detector on the corpus's sure links. It adds mentions "
        "that no alias matches.",
    )
    detector_characters: int = Field(
        default=3_000_000,
        ge=1,
        description="How much of the corpus the detector is trained on, in characters.",
    )

    @model_validator(mode="after")
    def _check_detector(self) -> Self:
        if self.init and not self.detector:
            raise ValueError("init is for the detector. Set detector: true, or take init out.")
        return self


def _fact_share_field(default: float) -> Any:
    return Field(
        default=default,
        ge=0,
        le=1,
        description="The share of examples in which the tail of a triple is masked first, if its "
        "head is mentioned nearby.",
    )


def _share_field(default: float, units: str) -> Any:
    return Field(
        default=default,
        ge=0,
        le=1,
        description=f"The share of examples in which {units} are masked before any single word.",
    )


class ErnieBaiduSettings(Lexicon, EncoderSettings):
    """An encoder trained on masked words, phrases and entities (Sun et al. 2019)."""

    method: Literal["ernie-baidu"] = method_field("ernie-baidu")
    entity_share: float = _share_field(0.5, "entity mentions")
    phrase_share: float = _share_field(0.25, "the lexicon's phrases")

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if self.entity_share + self.phrase_share > 1:
            raise ValueError("entity_share and phrase_share come to more than 1")
        return self

    def masks(self) -> dict[str, Any]:
        shares = self.model_dump(include={"entity_share", "phrase_share"})
        return super().masks() | shares | dict(hide="units")


class SalientSpansSettings(EncoderSettings):
    """An encoder, or T5, trained on one masked name or date per sentence (Guu et al. 2020)."""

    method: Literal["salient-spans"] = method_field("salient-spans")
    decoder: bool = Field(
        default=False,
        description="Train a T5 encoder-decoder, and not an encoder. With `init`, the checkpoint "
        "decides this.",
    )
    fact_share: float = _fact_share_field(0)

    @property
    def decodes(self) -> bool:
        return self.decoder

    def masks(self) -> dict[str, Any]:
        strategy = "salient-sentinels" if self.decoder else "salient"
        return self.model_dump(include={"length", "fact_share", "fill"}) | {"hide": strategy}


class EntityEncoderSettings(EncoderSettings):
    """An encoder whose input includes the vectors of the entities in its text."""

    reads_mentions = True

    vectors: str | None = Field(
        default=None,
        description="The name of the model whose entity vectors are used. If unset, it is the "
        "recipe's first such model, or else a `transe` model that is added as `entity-vectors`.",
    )
    masking: Literal["units", "salient", "tokens"] = Field(
        default="units",
        description="The masking strategy. `units` masks whole words, and mentions first in half "
        "of the examples. `salient` masks one mention in each sentence. The paper masks single "
        "`tokens`.",
    )
    fact_share: float = _fact_share_field(0.75)
    next_sentence: bool = Field(
        default=True,
        description="Train on BERT's sentence pairs, with the next sentence prediction loss.",
    )

    def masks(self) -> dict[str, Any]:
        return super().masks() | dict(
            hide=self.masking,
            layout="pairs" if self.next_sentence else "single",
            merge=False,
            entity_share=0.5,
            fact_share=self.fact_share,
        )


class ErnieThuSettings(EntityEncoderSettings):
    """An encoder whose upper layers fuse tokens with entities (Zhang et al. 2019)."""

    group_size = GROUP_SIZE

    method: Literal["ernie-thu"] = method_field("ernie-thu")
    knowledge_layers: int | None = Field(
        default=None,
        ge=1,
        description="The number of top layers that fuse tokens with entities. If unset, it is half "
        "of the layers, and at least 2.",
    )
    masks_attend: bool = Field(
        default=True,
        description="Let each mask token attend directly to the entities. The paper does not do "
        "this.",
    )


class KnowBertSettings(EntityEncoderSettings):
    """An encoder with a block that links mentions and attends to them (Peters et al. 2019)."""

    method: Literal["knowbert"] = method_field("knowbert")
    layer: int | None = Field(
        default=None,
        ge=1,
        description="The number of transformer layers below the entity linking block. If unset, it "
        "is five sixths of them, such as 10 of 12.",
    )


class WklmSettings(EncoderSettings):
    """An encoder trained to detect replaced entity mentions (Xiong et al. 2020)."""

    method: Literal["wklm"] = method_field("wklm")
    mask_rate: float = with_default(DenoisingSettings, "mask_rate", 0.05)

    def masks(self) -> dict[str, Any]:
        return super().masks() | dict(hide="swaps")

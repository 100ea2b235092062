"""The settings of the methods that learn by filling in hidden text."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from ..config.settings import method_named
from ..config.tokens import Lexicon, SpanLengths
from .neural import NeuralSettings

_WHOLE_WORDS = Field(default=False, description="Mask all of a word's tokens, or none.")


class DenoisingSettings(NeuralSettings):
    reads_mentions: ClassVar[bool] = False  # in its batches, and not only through its masks

    mask_rate: float = Field(default=0.15, gt=0, lt=1, description="Share of the text to hide.")
    plain_encoder: bool = Field(
        default=False,
        description="Go on from a sentence embedder's transformer, though this training ruins its "
        "embeddings. The result is a plain encoder.",
    )

    @property
    def decodes(self) -> bool:
        """Whether the network has a decoder."""
        return False

    def masks(self) -> dict[str, Any]:
        """What this method asks of the `masks` stage."""
        return {"length": self.length, "mask_rate": self.mask_rate}


class EncoderSettings(DenoisingSettings):
    architecture = ("size", "positions", "attention", "projection", "block")

    positions: Literal["learned", "sinusoidal", "relative", "learned+relative", "rotary"] = Field(
        default="learned",
        description="`learned`, `sinusoidal`, `relative` (T5's bias), `learned+relative` or "
        "`rotary`.",
    )
    attention: Literal["full", "linformer", "bigbird"] = Field(
        default="full", description="`full`, or for long examples `linformer` or `bigbird`."
    )
    projection: int = Field(default=256, ge=1, description="Keys that `linformer` projects to.")
    block: int = Field(default=64, ge=1, description="Tokens in one of `bigbird`'s blocks.")

    @model_validator(mode="after")
    def _positions_suit_attention(self) -> Self:
        if "relative" in self.positions and self.attention != "full":
            raise ValueError(
                f"a relative bias has a value for every pair of tokens, which {self.attention} "
                "never forms. Choose learned, sinusoidal or rotary positions."
            )
        return self


class BertSettings(EncoderSettings):
    """An encoder trained on masked tokens and on which sentence comes next (Devlin et al. 2019)."""

    adam = (0.9, 0.999, 1e-6)

    method: Literal["bert"] = method_named("bert")
    whole_words: bool = _WHOLE_WORDS
    copies: int = Field(default=10, ge=1, description="Passes after which the masks repeat.")

    def masks(self) -> dict[str, Any]:
        hide = "words" if self.whole_words else "tokens"
        return super().masks() | dict(layout="pairs", hide=hide, merge=False, copies=self.copies)


class RobertaSettings(EncoderSettings):
    """An encoder trained on packed text, with fresh masks in every pass (Liu et al. 2019)."""

    adam = (0.9, 0.98, 1e-6)

    method: Literal["roberta"] = method_named("roberta")
    whole_words: bool = _WHOLE_WORDS
    packed: bool = Field(
        default=True,
        description="Fill each example with further documents. Only `full` attention can keep them "
        "apart, so the others never pack.",
    )

    def masks(self) -> dict[str, Any]:
        layout = "packed" if self.packed and self.attention == "full" else "single"
        hide = "words" if self.whole_words else "tokens"
        return super().masks() | dict(layout=layout, hide=hide, merge=False)


class SpanBertSettings(SpanLengths, EncoderSettings):
    """An encoder trained on masked spans and their boundaries (Joshi et al. 2020)."""

    method: Literal["spanbert"] = method_named("spanbert")
    masking: Literal["spans", "words", "tokens"] = Field(
        default="spans", description="What is drawn: `spans`, single `words` or `tokens`."
    )
    boundary: bool = Field(default=True, description="Train the span boundary objective.")
    next_sentence: bool = Field(
        default=False, description="Train on BERT's sentence pairs, with its loss on them."
    )

    def masks(self) -> dict[str, Any]:
        layout = "pairs" if self.next_sentence else "single"
        spans = self.model_dump(include=set(SpanLengths.model_fields))
        return super().masks() | spans | dict(layout=layout, hide=self.masking)


class ErnieGramSettings(Lexicon, EncoderSettings):
    """An encoder trained on masked n-grams, as wholes and token by token (Xiao et al. 2021)."""

    method: Literal["ernie-gram"] = method_named("ernie-gram")
    objective: Literal["contiguous", "explicit", "comprehensive"] = Field(
        default="comprehensive",
        description="Predict an n-gram's tokens (`contiguous`), the n-gram (`explicit`) or both "
        "(`comprehensive`).",
    )
    sampled: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="Share of the masked units that a generator fills in. 0 leaves out the "
        "generator and replaced-token detection, as `contiguous` does.",
    )
    detection_weight: float = Field(
        default=1, ge=0, description="What replaced-token detection counts for in the loss."
    )

    @property
    def generates(self) -> bool:
        return self.sampled > 0 and self.objective != "contiguous"

    @model_validator(mode="after")
    def _attention_takes_a_mask(self) -> Self:
        if self.objective == "comprehensive" and self.attention != "full":
            raise ValueError(
                f"{self.attention} cannot hide the comprehensive objective's queries from the "
                "text. Set objective to explicit, or attention to full."
            )
        return self

    def masks(self) -> dict[str, Any]:
        merge, sampled = self.objective != "contiguous", self.sampled * self.generates
        return super().masks() | dict(hide="ngrams", merge=merge, sampled=sampled)


class T5Settings(DenoisingSettings):
    """An encoder and a decoder that writes out the hidden text (Raffel et al. 2020)."""

    method: Literal["t5"] = method_named("t5")
    objective: Literal["spans", "prefix"] = Field(
        default="spans",
        description="Restore `spans` that sentinels stand for, or go on from a `prefix`.",
    )
    mean_span: float = Field(default=3, ge=1, description="Tokens in a span, on average.")

    @property
    def decodes(self) -> bool:
        return True

    def masks(self) -> dict[str, Any]:
        hide = "sentinels" if self.objective == "spans" else "suffix"
        return super().masks() | dict(hide=hide, mean_span=self.mean_span)

"""All that tells one transformer from another. Without torch, for a quick check of a recipe."""

from dataclasses import dataclass
from typing import Any

from ...schemas.neural import SIZES

INIT_STD = 0.02
ROTARY_BASE = 10_000.0


@dataclass(frozen=True)
class Shape:
    """The defaults are BERT's."""

    layers: int
    width: int
    heads: int
    vocabulary: int
    length: int
    dropout: float = 0.0

    inner: int = 0  # of the feed-forward layer; 0 is four times the width
    activation: str = "gelu"
    gated: bool = False
    head_width: int = 0  # 0 shares the width among the heads
    scaled: bool = True  # attention logits, by the root of the head's width
    biases: bool = True

    norm: str = "layer"  # or "rms"
    epsilon: float = 1e-12
    norm_first: bool = False
    embedding_norm: bool = True

    segments: int = 2
    positions: str = "learned"  # as in the recipe
    first_position: int = 0  # the row of a learned table where positions begin
    buckets: tuple[int, int] = (32, 128)  # of a relative bias: how many, and the last's distance
    rotary_bases: tuple[float, ...] = ()  # by layer
    interleaved: bool = True  # rotary pairs are neighbours, or half a head apart

    attention: str = "full"
    attention_size: int = 0  # Linformer's keys, or BigBird's block
    windows: tuple[int, ...] = ()  # by layer, how far a token sees; 0 is everywhere

    decoder_layers: int = 0
    tied: bool = True  # the output layer to the embeddings
    scaled_output: bool = False  # a decoder's states, by the root of the width

    @classmethod
    def new(cls, settings: Any, vocabulary: int) -> "Shape":
        """For a method that starts from no checkpoint."""
        layers, width, heads, *_ = SIZES[settings.size]
        size = layers, width, heads, vocabulary, settings.length, settings.dropout
        if settings.decodes:
            return cls(*size, **T5_LAYOUT, activation="relu", decoder_layers=layers, tied=False)
        sizes = {"linformer": min(settings.projection, settings.length), "bigbird": settings.block}
        return cls(
            *size,
            positions=settings.positions,
            attention=settings.attention,
            attention_size=sizes.get(settings.attention, 0),
        )

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_width or self.width

    @property
    def inner_width(self) -> int:
        return self.inner or 4 * self.width

    @property
    def longest(self) -> int | None:
        """The most tokens that it can read, if it has a limit."""
        return None if self.positions == "relative" else self.length


T5_LAYOUT: dict[str, Any] = {
    "scaled": False,
    "biases": False,
    "norm": "rms",
    "epsilon": 1e-6,
    "norm_first": True,
    "embedding_norm": False,
    "segments": 0,
    "positions": "relative",
}

"""All that tells one network from another. Without torch, for a quick check of a recipe."""

from dataclasses import dataclass
from typing import Any

from ....schemas.methods.language import GptSettings, RecurrentSettings
from ....schemas.methods.neural import SIZES

INIT_STD = 0.02
ROTARY_BASE = 10_000.0


@dataclass(frozen=True)
class ModelConfig:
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
    causal: bool = False  # it is a language model, whose tokens see only those before them

    # A network that is no transformer has its method here. `inner` is then its hidden width.
    cell: str = ""
    window: int = 0
    cutoffs: tuple[int, ...] = ()  # of an adaptive softmax

    @classmethod
    def new(cls, settings: Any, vocabulary: int) -> "ModelConfig":
        """For a method that starts from no checkpoint."""
        layers, width, heads, *_ = SIZES[settings.size]
        size = layers, width, heads, vocabulary, settings.length, settings.dropout
        if isinstance(settings, RecurrentSettings):
            return cls._recurrent(settings, vocabulary)
        if isinstance(settings, GptSettings) and settings.preset == "modern":
            return cls(*size, **LLAMA_LAYOUT, inner=8 * width // 3 // 32 * 32, tied=False)
        if isinstance(settings, GptSettings):
            return cls(*size, **GPT_LAYOUT)
        if settings.decodes:
            return cls(*size, **T5_LAYOUT, activation="relu", decoder_layers=layers, tied=False)
        sizes = {"linformer": min(settings.projection, settings.length), "bigbird": settings.block}
        return cls(
            *size,
            positions=settings.positions,
            attention=settings.attention,
            attention_size=sizes.get(settings.attention, 0),
        )

    @classmethod
    def _recurrent(cls, how: Any, vocabulary: int) -> "ModelConfig":
        usual = [2_000 * 5**n for n in range(8) if 2 * 2_000 * 5**n < vocabulary > 10_000]
        cutoffs = tuple(
            c for c in (usual if how.cutoffs is None else how.cutoffs) if c < vocabulary
        )
        size = (
            how.layers,
            how.width,
            1,
            vocabulary,
            how.period * how.length,
            how.dropout,
            how.hidden,
        )
        own = {"cell": how.method, "window": getattr(how, "window", 0), "cutoffs": cutoffs}
        return cls(*size, **own, tied=how.tied, causal=True, segments=0)

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_width or self.width

    @property
    def inner_width(self) -> int:
        return self.inner or 4 * self.width

    @property
    def longest(self) -> int | None:
        """The most tokens that it can read, if it has a limit."""
        return None if self.positions == "relative" or self.cell else self.length


GPT_LAYOUT: dict[str, Any] = {
    "causal": True,
    "activation": "gelu_new",
    "epsilon": 1e-5,
    "norm_first": True,
    "embedding_norm": False,
    "segments": 0,
}
LLAMA_LAYOUT = GPT_LAYOUT | {
    "activation": "silu",
    "gated": True,
    "biases": False,
    "norm": "rms",
    "epsilon": 1e-6,
    "positions": "rotary",
    "interleaved": False,
}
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

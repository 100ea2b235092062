"""The settings of language models, and of writing text with them."""

import math
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..config.settings import ModelSettings, Settings, method_named, with_default
from .neural import SIZES, NeuralSettings, WarmStartSettings, by_size, schedule

CARRIED_TOKENS = 512  # after about so many, a recurrent state starts afresh in training


def _shape(layers: int, width: int, hidden: int, *rest: float) -> dict[str, Any]:
    return {"layers": layers, "width": width, "hidden": hidden} | schedule(*rest)


# Of the networks that are no transformers. `medium` is AWD-LSTM's.
RECURRENT_SIZES = {
    "tiny": _shape(2, 128, 256, 3_000, 32, 32, 4e-3, 100, 0.1),
    "mini": _shape(2, 256, 384, 8_000, 32, 32, 4e-3, 100, 0.15),
    "small": _shape(2, 400, 650, 30_000, 64, 64, 2e-3, 500, 0.3),
    "medium": _shape(3, 400, 1150, 50_000, 80, 70, 2e-3, 1_000, 0.4),
    "base": _shape(3, 512, 2048, 100_000, 128, 128, 1e-3, 2_000, 0.1),
    "large": _shape(3, 1024, 4096, 100_000, 256, 128, 1e-3, 2_000, 0.1),
}


def _by_size(key: str, description: str) -> Any:
    about = f"{description} Default by `size`."
    return Field(default=RECURRENT_SIZES["tiny"][key], ge=1, description=about)


class LanguageModelSettings(ModelSettings):
    """A model that predicts the next token."""

    tokens: Literal["words", "subwords"] = Field(
        default="words",
        description="`words` as the recipe's `words` has them, with `<unk>` for the others, or the "
        "`subwords` of its `tokenizer`.",
    )


class Order(Settings):
    """The n-grams that a language model needs counted."""

    order: int = Field(default=5, ge=1, le=10, description="Tokens in the longest n-gram.")


class NgramSettings(Order, LanguageModelSettings):
    """A language model of smoothed n-gram counts (Chen and Goodman 1999)."""

    method: Literal["ngram"] = method_named("ngram")
    smoothing: Literal["kneser-ney", "backoff", "add-delta"] = Field(
        default="kneser-ney", description="Modified `kneser-ney`, `backoff` or `add-delta`."
    )
    delta: float = Field(default=0.01, gt=0, description="What `add-delta` adds to each count.")
    prune: list[int] = Field(
        default=[],
        description="From the unigrams on, the count up to which n-grams are left out, such as "
        "`[0, 0, 1]`. The last holds for all longer ones.",
    )

    @field_validator("prune")
    @classmethod
    def _rises_from_zero(cls, prune: list[int]) -> list[int]:
        if any(prune[:1]):
            raise ValueError("the first is for unigrams, and must be 0. Raise words.min_count.")
        if any(later < count for count, later in pairwise(prune)):
            raise ValueError("a count cannot be lower than the one before it")
        return prune

    @model_validator(mode="after")
    def _prunes_what_there_is(self) -> Self:
        if len(self.prune) > self.order:
            raise ValueError(f"prune has {len(self.prune)} counts, and order is {self.order}")
        return self


class NeuralLanguageSettings(LanguageModelSettings, NeuralSettings):
    architecture = ("size", "tokens")
    adjustable = NeuralSettings.adjustable | {
        *("unlikelihood", "sequence_unlikelihood", "sampling", "sampling_half"),
        *("weight_drop", "embedding_drop", "activation_penalty", "slowness_penalty"),
    }
    decodes: ClassVar[bool] = False

    vectors: str | None = Field(
        default=None, description="A model of word vectors that a new one's embeddings start from."
    )

    def masks(self) -> dict[str, Any]:
        return {"length": self.period * self.length, "layout": "packed", "hide": "nothing"}


class UnlikelihoodSettings(Settings):
    """Ways to train for what a model does when it reads its own output."""

    unlikelihood: float = Field(
        default=0,
        ge=0,
        description="Weight of the penalty on predicting an earlier token again (Welleck et al. "
        "2020, who have 1).",
    )
    sequence_unlikelihood: float = Field(
        default=0,
        ge=0,
        le=1,
        description="Share of the steps in which it also writes greedily, and is penalised for the "
        "4-grams that it repeats. The paper has 0.5.",
    )
    sampling: Literal["none", "linear", "exponential", "sigmoid"] = Field(
        default="none",
        description="Scheduled sampling (Bengio et al. 2015): how the share of true tokens in the "
        "input falls. `none`, `linear`, `exponential` or `sigmoid`.",
    )
    sampling_half: int = Field(
        default=10_000, ge=1, description="The step at which half of the input is sampled."
    )


class GptSettings(UnlikelihoodSettings, NeuralLanguageSettings):
    """A transformer that predicts the next token (Radford et al. 2019)."""

    architecture = ("size", "tokens", "preset")
    adam = (0.9, 0.95, 1e-8)

    method: Literal["gpt"] = method_named("gpt")
    tokens: Literal["words", "subwords"] = with_default(LanguageModelSettings, "tokens", "subwords")
    preset: Literal["gpt2", "modern"] = Field(
        default="gpt2",
        description="`gpt2`, or `modern`: rotary positions, RMSNorm, a gated feed-forward layer "
        "and an output layer of its own, trained by Muon. Its defaults are 12 times the `rate`, a "
        "tenth of the `warmup`, `decay` 0.7 and `weight_decay` 0.01.",
    )
    weight_decay: float = with_default(NeuralSettings, "weight_decay", 0.1)

    def masks(self) -> dict[str, Any]:
        return super().masks() | {"length": min(self.length + 2, 32_768)}  # it needs no frame

    @classmethod
    def defaults_of(cls, size: str, given: dict[str, Any]) -> dict[str, Any]:
        usual = SIZES[size].defaults
        if str(given.get("preset")).lower() != "modern":
            return usual
        faster = {"rate": 12 * usual["rate"], "warmup": usual["warmup"] // 10}
        return usual | faster | {"decay": 0.7, "weight_decay": 0.01}


class RecurrentSettings(NeuralLanguageSettings):
    """A network that reads from a state, which is carried from one step's text to the next's."""

    architecture = ("size", "tokens", "layers", "width", "hidden", "tied", "cutoffs")
    adam = (0.9, 0.99, 1e-8)
    carries: ClassVar[bool] = True

    layers: int = _by_size("layers", "Hidden layers.")
    width: int = _by_size("width", "Of the embeddings, and of the last layer.")
    hidden: int = _by_size("hidden", "Width of the other layers.")
    tied: bool = Field(default=True, description="The embeddings are the output layer too.")
    cutoffs: list[int] | None = Field(
        default=None,
        description="The ranks at which an adaptive softmax starts its clusters, or `[]` for a "
        "full one. Unset: 2,000, 10,000, 50,000 and so on, if there are over 10,000 tokens.",
    )
    dropout: float = by_size(
        "dropout", "Between the layers, with one mask for a whole row.", ge=0, lt=1
    )
    embedding_drop: float = Field(
        default=0, ge=0, lt=1, description="Share of the vocabulary that a step sees as zeros."
    )
    weight_decay: float = with_default(NeuralSettings, "weight_decay", 0.1)

    @field_validator("cutoffs")
    @classmethod
    def _rise(cls, cutoffs: list[int] | None) -> list[int] | None:
        ranks = [0, *(cutoffs or [])]
        if ranks != sorted({*ranks}):
            raise ValueError("they must be above 0, and each above the one before it")
        return cutoffs

    @classmethod
    def defaults_of(cls, size: str, given: dict[str, Any]) -> dict[str, Any]:
        return RECURRENT_SIZES[size]

    @property
    def period(self) -> int:
        return max(1, CARRIED_TOKENS // self.length) if self.carries else 1


class WindowModelSettings(UnlikelihoodSettings, RecurrentSettings):
    """A language model of a fixed window of tokens (Bengio et al. 2003)."""

    architecture = (*RecurrentSettings.architecture, "window")

    method: Literal["window"] = method_named("window")
    window: int = Field(default=4, ge=1, le=100, description="Tokens that it sees.")


class RnnSettings(UnlikelihoodSettings, RecurrentSettings):
    """A plain recurrent language model (Mikolov et al. 2010)."""

    method: Literal["rnn"] = method_named("rnn")


class GatedSettings(RecurrentSettings):
    """With the regularisers of AWD-LSTM (Merity et al. 2018)."""

    weight_drop: float = Field(
        default=0, ge=0, lt=1, description="Share of the recurrent weights that a step drops."
    )
    activation_penalty: float = Field(
        default=0, ge=0, description="Weight of the last layer's mean square. The paper has 2."
    )
    slowness_penalty: float = Field(
        default=0, ge=0, description="The same for its change from token to token. The paper has 1."
    )


class LstmSettings(UnlikelihoodSettings, GatedSettings):
    """A stacked LSTM language model (Merity et al. 2018)."""

    method: Literal["lstm"] = method_named("lstm")


class BiLmSettings(GatedSettings):
    """A forward and a backward LSTM, whose states are contextual vectors (Peters et al. 2017)."""

    carries = False

    method: Literal["bilm"] = method_named("bilm")


class KglmSettings(GatedSettings):
    """An LSTM that takes entities from a graph, and copies their names (Logan et al. 2019)."""

    carries = False

    method: Literal["kglm"] = method_named("kglm")
    tokens: Literal["words", "subwords"] = with_default(LanguageModelSettings, "tokens", "subwords")
    vectors: str | None = Field(
        default=None,
        description="The model whose entity vectors it reads. Unset: the recipe's first, or else "
        "a `transe` that is added as `entity-vectors`.",
    )
    reach: int = Field(
        default=30, ge=1, description="Tokens after which an entity leaves the local graph."
    )
    samples: int = Field(
        default=32,
        ge=1,
        description="Annotations of a text that its probability is estimated from.",
    )

    @classmethod
    def defaults_of(cls, size: str, given: dict[str, Any]) -> dict[str, Any]:
        usual = RECURRENT_SIZES[size]  # longer rows, since a local graph ends with its row
        return usual | {"length": 2 * usual["length"], "batch": usual["batch"] // 2}


class KnnLmSettings(WarmStartSettings):
    """A neural language model, mixed with what followed like contexts (Khandelwal et al. 2020)."""

    adjustable = WarmStartSettings.adjustable | {"neighbors", "weight", "temperature", "most_keys"}

    method: Literal["knn-lm"] = method_named("knn-lm")
    init: str | None = Field(
        default=None,
        min_length=1,
        description="The language model: one above this, a folder or a hub `name[@revision]`. "
        "Unset: the nearest above.",
    )
    neighbors: int = Field(default=1024, ge=1, description="Contexts that are looked up.")
    weight: float | None = Field(
        default=None, ge=0, lt=1, description="Their share of the mix. Unset, validation chooses."
    )
    temperature: float | None = Field(
        default=None, gt=0, description="Divides their distances. Unset, validation chooses."
    )
    most_keys: int = Field(
        default=4_000_000,
        ge=1,
        description="Training tokens to store, at two bytes for each unit of the network's width. "
        "Of more, a sample is taken.",
    )


class DecodingSettings(Settings):
    """How the next token is chosen. It is sampled if a temperature, top_k or top_p is given."""

    max_tokens: int = Field(default=50, ge=1, le=1_000_000)
    beams: int = Field(default=1, ge=1, le=1_000)
    length_penalty: float = Field(default=1.0, ge=-10, le=10)
    temperature: float | None = Field(default=None, ge=0)
    top_k: int | None = Field(default=None, ge=1)
    top_p: float | None = Field(default=None, gt=0, le=1)
    seed: int | None = Field(default=None, ge=0)

    @property
    def samples(self) -> bool:
        return self.temperature != 0 and any((self.temperature, self.top_k, self.top_p))

    @model_validator(mode="after")
    def _searches_or_samples(self) -> Self:
        if self.samples and self.beams > 1:
            raise ValueError("beam search does not sample. Take out beams, or the others")
        return self


def gold_share(how: UnlikelihoodSettings, step: int) -> float:
    """Of the input's tokens, under scheduled sampling."""
    time = step / how.sampling_half
    shares = {
        "none": 1.0,
        "linear": max(0.0, 1 - time / 2),
        "exponential": 0.5**time,
        "sigmoid": 100 / (100 + math.exp(min(time, 100) * math.log(100))),
    }
    return shares[how.sampling]

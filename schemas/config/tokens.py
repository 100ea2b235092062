"""The settings of the stages that prepare tokens for neural models."""

import operator
from typing import Literal, Self

from pydantic import Field, model_validator

from .settings import Settings

SPECIAL_TOKENS = ("[PAD]", "[CLS]", "[SEP]", "[MASK]")


class Tokenizer(Settings):
    """The vocabulary of neural models: a byte-level BPE of the corpus, or an existing one."""

    size: int | None = Field(
        default=None,
        ge=256 + len(SPECIAL_TOKENS),
        le=10_000_000,
        description="The vocabulary size, which includes the 256 bytes and 4 special tokens. If "
        "unset, it follows each model's `size`, and is 30,000 without a model.",
    )
    sample: int = Field(
        default=12_000_000,
        ge=1000,
        le=700_000_000,
        description="The most bytes of distinct words that BPE is trained on. If the text has "
        "more, its rarest words are sampled. Training takes about 50 times this much memory.",
    )
    pretrained: str | None = Field(
        default=None,
        min_length=1,
        description="A hub `name[@revision]` or a folder, whose tokenizer is used in place of a "
        "new one. A model with an `init` uses that checkpoint's tokenizer.",
    )
    add_words: int = Field(
        default=0,
        ge=0,
        le=1_000_000,
        description="The number of words to add to a pretrained tokenizer. They are the corpus's "
        "most frequent words among those that it splits.",
    )

    @model_validator(mode="after")
    def _check_size_or_pretrained(self) -> Self:
        if self.pretrained and self.size:
            raise ValueError("a pretrained tokenizer has its own size. Use add_words to extend it.")
        return self


class CheckpointImport(Settings):
    """A pretrained checkpoint to import into the workspace."""

    name: str
    weights: bool  # whether its weights are needed, or only its tokenizer


class TaskCheckpointImport(CheckpointImport):
    """The checkpoint of a task. A textmill model or a file of vectors is imported whole."""

    weights: bool = True
    whole: bool = True


class Lexicon(Settings):
    """ERNIE-Gram's lexicon of n-grams."""

    lexicon: int | None = Field(
        default=None,
        ge=0,
        le=10_000_000,
        description="The number of n-grams in the lexicon, which has two bigrams for each trigram. "
        "If unset, it is one for every 5,000 words of training text, from 300 to 300,000.",
    )
    lexicon_min_count: int = Field(
        default=5,
        ge=1,
        description="N-grams that occur fewer times than this are left out of the lexicon.",
    )
    lexicon_stop: int = Field(
        default=100,
        ge=0,
        description="The number of most frequent words that count as stop words, up to a twentieth "
        "of the vocabulary. No n-gram of the lexicon starts or ends with one. With 0, the t-test "
        "alone chooses the n-grams.",
    )


class SpanLengths(Settings):
    """The distribution of the lengths of SpanBERT's masked spans."""

    span_p: float = Field(
        default=0.2,
        gt=0,
        le=1,
        description="The parameter p of the geometric distribution of span lengths. A lower value "
        "gives longer spans.",
    )
    max_span: int = Field(
        default=10, ge=1, le=1000, description="The maximum length of a masked span, in words."
    )


class Masks(SpanLengths):
    """A stream of masked training examples. The defaults are SpanBERT's."""

    rows: int = Field(
        ge=0,
        description="The number of training examples to write, which is the steps times the batch "
        "size.",
    )
    epochs: float | None = Field(
        default=None,
        gt=0,
        exclude_if=lambda epochs: epochs is None,
        description="The number of passes over the text after which the stream ends, if that comes "
        "before `rows`.",
    )
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**63,
        description="The random seed for the order of the examples and for their masks.",
    )
    length: int = Field(
        default=128,
        ge=8,
        le=32_768,
        description="The sequence length, in tokens, including the special ones.",
    )
    mask_rate: float = Field(
        default=0.15, gt=0, lt=1, description="The share of tokens that are masked."
    )
    layout: Literal["single", "packed", "pairs"] = Field(
        default="single",
        description="What an example consists of: a `single` passage, as many as can be `packed` "
        "into it, or one of BERT's sentence `pairs`.",
    )
    hide: Literal[
        "spans",
        "words",
        "tokens",
        "ngrams",
        "sentinels",
        "suffix",
        "units",
        "salient",
        "salient-sentinels",
        "swaps",
        "mention",
        "nothing",
    ] = Field(
        default="spans",
        description="The masking strategy, which chooses what is masked or replaced.",
    )
    merge: bool = Field(
        default=True,
        description="For spans, words and tokens: whether adjacent ones are masked, replaced or "
        "kept together as in SpanBERT, and not token by token as in BERT. For n-grams: whether "
        "each becomes a single mask token.",
    )
    copies: int | None = Field(
        default=None,
        ge=1,
        description="The number of epochs after which the masks repeat, like BERT's `dupe_factor`. "
        "If unset, they never do.",
    )
    fill: bool = Field(
        default=False,
        exclude_if=operator.not_,
        description="Write as many times the `rows` as an average example fits into `length`.",
    )
    mean_span: float = Field(
        default=3,
        ge=1,
        description="The mean length of a span that a sentinel replaces, in tokens.",
    )
    sampled: float = Field(
        default=0,
        ge=0,
        le=1,
        description="The share of the masked units that a generator fills in.",
    )
    entity_share: float = Field(
        default=0,
        ge=0,
        le=1,
        description="The share of examples in which entity mentions are masked first.",
    )
    fact_share: float = Field(
        default=0,
        ge=0,
        le=1,
        description="The share of examples in which the tails of triples are masked first.",
    )
    phrase_share: float = Field(
        default=0,
        ge=0,
        le=1,
        description="The share of examples in which the lexicon's phrases are masked first.",
    )

    @property
    def reads_mentions(self) -> bool:
        return self.hide in ("units", "salient", "salient-sentinels", "swaps", "mention")

    @property
    def decodes(self) -> bool:
        """Whether a decoder is to write the masked text."""
        return self.hide in ("sentinels", "suffix", "salient-sentinels")

    @property
    def needs_decoder_tokens(self) -> bool | None:
        """Which special tokens the tokenizer must have.

        True asks for those of an encoder-decoder, and False for those of an encoder. None asks for
        none, as a language model's rows have no special tokens.
        """
        return None if self.hide == "nothing" else self.decodes

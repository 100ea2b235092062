"""What the stages that neural models read can be told."""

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
        description="Tokens, with the 256 bytes and 4 special ones. Unset, it suits each model's "
        "`size`, and is 30,000 without a model.",
    )
    sample: int = Field(
        default=12_000_000,
        ge=1000,
        le=700_000_000,
        description="Bytes of distinct words to learn from. If the text has more, the rarest are "
        "sampled. Learning takes about 50 times as much memory.",
    )
    pretrained: str | None = Field(
        default=None,
        min_length=1,
        description="A hub `name[@revision]` or a folder, whose tokenizer is used instead. "
        "A model's `init` brings its own.",
    )
    add_words: int = Field(
        default=0,
        ge=0,
        le=1_000_000,
        description="How many of the corpus's commonest words to add to a pretrained tokenizer "
        "that splits them.",
    )

    @model_validator(mode="after")
    def _is_learned_or_given(self) -> Self:
        if self.pretrained and self.size:
            raise ValueError("a pretrained tokenizer has its own size. Use add_words to extend it.")
        return self


class Init(Settings):
    """A checkpoint to bring into the workspace."""

    name: str
    weights: bool  # or only its tokenizer


class TaskInit(Init):
    """What a task starts from. One of our models comes whole, and so does a file of vectors."""

    weights: bool = True
    whole: bool = True


class Lexicon(Settings):
    """ERNIE-Gram's phrases."""

    lexicon: int | None = Field(
        default=None,
        ge=0,
        le=10_000_000,
        description="N-grams to keep: two bigrams for each trigram. Unset, it is one for every "
        "5,000 words of training text, from 300 to 300,000.",
    )
    lexicon_min_count: int = Field(default=5, ge=1, description="Rarer n-grams are left out.")
    lexicon_stop: int = Field(
        default=100,
        ge=0,
        description="No n-gram starts or ends with one of this many commonest words, or of the "
        "commonest twentieth if that is fewer. 0 ranks by the t-test alone.",
    )


class SpanLengths(Settings):
    """How long SpanBERT's spans are."""

    span_p: float = Field(
        default=0.2, gt=0, le=1, description="Parameter of the geometric span length."
    )
    max_span: int = Field(default=10, ge=1, le=1000, description="Longest span drawn, in words.")


class Masks(SpanLengths):
    """A stream of examples. The defaults are SpanBERT's."""

    rows: int = Field(ge=0, description="Training examples to write: steps times batch.")
    seed: int = Field(default=0, ge=0, lt=2**63)
    length: int = Field(
        default=128, ge=8, le=32_768, description="Tokens in an example, with the special ones."
    )
    mask_rate: float = Field(default=0.15, gt=0, lt=1, description="Share of tokens to mask.")
    layout: Literal["single", "packed", "pairs"] = Field(
        default="single", description="One passage, as many as fill the row, or a sentence pair."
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
    ] = "spans"
    merge: bool = Field(
        default=True,
        description="Of spans, words and tokens: whether those that touch have one fate, as in "
        "SpanBERT, or each token its own, as in BERT. Of n-grams: whether each becomes one mask.",
    )
    copies: int | None = Field(default=None, ge=1, description="Passes after which masks repeat.")
    mean_span: float = Field(default=3, ge=1, description="Tokens that a sentinel stands for.")
    sampled: float = Field(default=0, ge=0, le=1, description="Share of units for a generator.")
    entity_share: float = Field(default=0, ge=0, le=1, description="Examples that hide mentions.")
    fact_share: float = Field(default=0, ge=0, le=1, description="Examples that hide facts' tails.")
    phrase_share: float = Field(default=0, ge=0, le=1, description="Examples that hide phrases.")

    @property
    def reads_mentions(self) -> bool:
        return self.hide in ("units", "salient", "salient-sentinels", "swaps", "mention")

    @property
    def decodes(self) -> bool:
        """Whether the hidden text is for a decoder to write."""
        return self.hide in ("sentinels", "suffix", "salient-sentinels")

    @property
    def suiting(self) -> bool | None:
        """What `Tokens.of` is told. A language model's rows need no special token."""
        return None if self.hide == "nothing" else self.decodes

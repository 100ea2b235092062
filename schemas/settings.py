"""What each data stage can be told. A stage's settings are part of its key."""

import codecs
from typing import Annotated, Any, Literal

import regex
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from .errors import suggest

SPECIAL_TOKENS = ("[PAD]", "[CLS]", "[SEP]", "[MASK]")


class Settings(BaseModel):
    """Frozen, and strict about keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {} if given is None else given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return given


def _listed(given: Any) -> Any:
    items = given if isinstance(given, list | tuple) else [given]
    return [str(item) if hasattr(item, "__fspath__") else item for item in items]


def _share_or_files(given: Any) -> Any:
    try:
        share = float(given)
    except (TypeError, ValueError):
        if given is None or str(given).endswith("%"):
            raise ValueError(
                "expected a share such as 0.05, 0 for none, or a list of files"
            ) from None
        return _listed(given)
    if not 0 <= share < 1:
        raise ValueError(f"{given} is no share from 0 up to 1, nor a list of files")
    return share


Names = Annotated[list[str], BeforeValidator(_listed)]
HeldOut = Annotated[float | list[str], BeforeValidator(_share_or_files)]


class Reading(Settings):
    """How to read a file."""

    text_field: Names | None = Field(
        default=None,
        description="The JSON fields that hold the text, dotted for nesting. Several are joined "
        "by a blank line. Found by itself where that is plain.",
    )
    id_field: str | None = Field(
        default=None, description="The JSON field that names a document; `id` if there is one."
    )
    encoding: str = Field(
        default="auto",
        description="A Python codec name. `auto` is UTF-8, or what a byte-order mark says.",
    )
    documents: Literal["auto", "paragraph", "line", "file"] = Field(
        default="auto",
        description="What one document of plain text is. `auto` takes paragraphs if blank lines "
        "often divide the start of the file, and otherwise lines.",
    )

    @field_validator("encoding")
    @classmethod
    def _is_a_codec(cls, name: str) -> str:
        try:
            if name != "auto":
                "a".encode(name)
                return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is no text encoding that Python knows") from None
        return name


class Source(Reading):
    """Files with reading settings of their own."""

    path: str = Field(description="A file, a folder or a glob, on a disk or in a bucket.")


def _sources(given: Any) -> Any:
    return [{"path": item} if isinstance(item, str) else item for item in _listed(given)]


class Corpus(Reading):
    """The text."""

    sources: Annotated[list[Source], BeforeValidator(_sources)] = Field(
        min_length=1,
        description="Files, folders or globs, also as s3:// or gs:// URLs. An entry may be "
        "`{path: ...}` with its own `text_field`, `id_field`, `encoding` and `documents`.",
    )
    dedup: Literal["none", "exact"] = Field(
        default="exact",
        description="`exact` keeps one copy of identical documents. Those under 100 bytes, such "
        "as queries, keep their repeats within one split.",
    )
    validation: HeldOut = Field(
        default=0.01,
        description="Held-out text that training is scored on: a share of the documents, chosen "
        "by a hash of their text, or a list of files.",
    )
    test: HeldOut = Field(default=0.0, description="Text that no stage learns from or scores on.")

    def share(self, split: Literal["validation", "test"]) -> float:
        held_out = getattr(self, split)
        return 0.0 if isinstance(held_out, list) else held_out

    @model_validator(mode="after")
    def _leaves_training_text(self) -> "Corpus":
        if self.share("validation") + self.share("test") >= 1:
            raise ValueError("validation and test together leave nothing to train on")
        return self


class Splitting(Settings):
    """Where words begin and end."""

    split: str = Field(
        default="unicode",
        description="`unicode` (runs of letters, marks and digits), `whitespace`, or a regular "
        "expression that matches a word. A word never holds white space.",
    )

    @field_validator("split")
    @classmethod
    def _is_a_pattern(cls, split: str) -> str:
        if split.isalpha() and split not in ("unicode", "whitespace"):
            raise ValueError(f"unknown rule {split!r}. {suggest(split, ['unicode', 'whitespace'])}")
        try:
            regex.compile(split)
        except regex.error as error:
            raise ValueError(f"{split!r} is no regular expression: {error}") from None
        return split


class Words(Splitting):
    """The vocabulary of word vectors."""

    lowercase: bool = Field(default=True, description="Count words in lower case.")
    min_count: int | None = Field(
        default=None,
        ge=1,
        description="Rarer words are left out. Unset, it is 5, or 1 if 5 would leave fewer than "
        "100 words.",
    )


class Cooccurrence(Settings):
    """Which pairs of words count."""

    window: int = Field(
        default=10, ge=1, le=1000, description="Words on each side, weighted by 1/distance."
    )


class Tokenizer(Settings):
    """The byte-level BPE vocabulary of neural models."""

    size: int | None = Field(
        default=None,
        ge=256 + len(SPECIAL_TOKENS),
        le=10_000_000,
        description="Tokens, with the 256 bytes and 4 special ones. Unset, it suits each model's "
        "`size`, and is 30,000 without a model.",
    )


class Spans(Settings):
    """How SpanBERT's examples are cut and masked."""

    length: int = Field(
        default=128, ge=8, le=32_768, description="Tokens in an example, with [CLS] and [SEP]."
    )
    mask_rate: float = Field(default=0.15, gt=0, lt=1, description="Share of tokens to mask.")
    span_p: float = Field(
        default=0.2, gt=0, le=1, description="Parameter of the geometric span length."
    )
    max_span: int = Field(default=10, ge=1, le=1000, description="Longest span drawn, in words.")


class Masks(Spans):
    """A stream of examples."""

    rows: int = Field(ge=0, description="Training examples to write: steps times batch.")
    seed: int = Field(default=0, ge=0, lt=2**63)

"""What the `documents` stage can be told: the sources, how to read them, and what to drop."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from ..errors import suggest
from ..plugins import is_reference
from .settings import Names, Normalization, Settings, listed

EVERY_FIELD, EVERY_STRING = "*", "**"
UNMATCHED = "No source has"  # starts the note on excluded ids that name nothing
# The shares that `validation: auto` chooses among, and what it aims to hold out.
AUTO_SHARES = (0.01, 0.02, 0.05, 0.1)
ENOUGH_HELD_OUT_BYTES, ENOUGH_HELD_OUT_DOCUMENTS = 100_000, 30
# Where the largest share would give less than this, holding out more would only cost text.
LEAST_HELD_OUT_BYTES, LEAST_HELD_OUT_DOCUMENTS = 1_500, 3
# YAML takes these words for true and false.
_TRUTHS = {True: ["true", "yes", "on"], False: ["false", "no", "off"]}


def _share_or_files(given: Any) -> Any:
    try:
        share = float(given)
    except (TypeError, ValueError):
        if given is None or str(given).endswith("%"):
            raise ValueError(
                "expected a share such as 0.05, 0 for none, or a list of files"
            ) from None
        if any(isinstance(item, dict) for item in listed(given)):
            raise ValueError("give paths here, and a file's own keys under sources") from None
        return listed(given)
    if not 0 <= share < 1:
        raise ValueError(f"{given} is no share from 0 up to 1, nor a list of files")
    return share


def _auto_or_held_out(given: Any) -> Any:
    return "auto" if str(given).lower() == "auto" else _share_or_files(given)


def share_to_hold_out(documents: int, size: int) -> float:
    """The least that leaves enough to judge a model on, of so many documents and bytes."""
    most = AUTO_SHARES[-1]
    if most * size < LEAST_HELD_OUT_BYTES or most * documents < LEAST_HELD_OUT_DOCUMENTS:
        return AUTO_SHARES[0]
    needed = max(ENOUGH_HELD_OUT_BYTES / size, ENOUGH_HELD_OUT_DOCUMENTS / documents)
    return next((share for share in AUTO_SHARES if share >= needed), most)


def _spelled(given: Any) -> Any:
    """Values are compared as text, since a table has nothing else."""
    return [spelling for value in listed(given) for spelling in _spellings(value)]


def _spellings(value: Any) -> list[str]:
    if isinstance(value, bool):
        return _TRUTHS[value]
    if isinstance(value, float) and value.is_integer():
        return [str(value), str(int(value))]
    return ["null" if value is None else str(value)]


def _codec(name: str) -> str:
    try:
        if name != "auto":
            "a".encode(name)
            return codecs.lookup(name).name
    except (LookupError, UnicodeError):
        raise ValueError(f"{name!r} is no text encoding that Python knows") from None
    return name


def _delimiter(given: Any) -> Any:
    given = "\t" if given in ("tab", "\\t") else given
    if isinstance(given, str) and (not given.isascii() or given in ('"', "\n", "\r", "\0")):
        raise ValueError(f"{given!r} cannot be a delimiter")
    return given


def _comment_mark(given: Any) -> Any:
    if str(given).lower() in _TRUTHS[False]:
        return False
    return "#" if str(given).lower() in _TRUTHS[True] else given


Encoding = Annotated[str, AfterValidator(_codec)]
Delimiter = Annotated[
    Annotated[str, Field(min_length=1, max_length=1)] | None, BeforeValidator(_delimiter)
]
Comments = Annotated[
    Annotated[str, Field(min_length=1)] | Literal[False] | None, BeforeValidator(_comment_mark)
]
HeldOut = Annotated[float | list[str], BeforeValidator(_share_or_files)]
Values = Annotated[list[str], BeforeValidator(_spelled)]
FORMAT_NAMES = [
    "auto",
    "text",
    "markdown",
    "html",
    "json",
    "csv",
    "tsv",
    "parquet",
    "arrow",
    "tagged",
    "wet",
    "subtitles",
    "mediawiki",
]


def _format(name: str) -> str:
    if is_reference(name):
        return name
    if name.lower() not in FORMAT_NAMES:
        raise ValueError(f"unknown format {name!r}. {suggest(name, FORMAT_NAMES)}")
    return name.lower()


class TableOptions(Settings):
    """How a table is spelled, be it of a corpus, a knowledge base or labels."""

    encoding: Encoding = Field(
        default="auto",
        description="A Python codec name. `auto` is UTF-8, or what the file says or plainly is.",
    )
    delimiter: Delimiter = Field(
        default=None,
        description="Between a table's cells. Unset: a comma, a semicolon, a tab or a bar.",
    )
    header: int | None = Field(
        default=None,
        ge=0,
        description="The line with a table's column names. With 0 there is none, and the columns "
        "are `1`, `2` and so on. Found by itself if unset.",
    )
    quotes: bool | None = Field(
        default=None,
        description="Whether a table's cells may stand in double quotes. Found by itself if unset.",
    )
    comments: Comments = Field(
        default=None,
        exclude_if=lambda mark: mark is None,
        description="What starts a comment line in a table, such as `'#'`, or `false` for none. "
        "Unset, a line is one if it starts with `# ` or `##` and has too few cells to be a row.",
    )

    @field_validator("header", mode="before")
    @classmethod
    def _takes_yes_or_no(cls, given: Any) -> Any:
        return int(given) if isinstance(given, bool) else given


class Reading(TableOptions):
    """How to read a file."""

    format: Annotated[str, AfterValidator(_format)] = Field(
        default="auto",
        description="`text`, `markdown`, `html`, `json`, `csv`, `tsv`, `parquet`, `arrow`, "
        "`tagged`, `wet`, `subtitles` or `mediawiki`. `auto` goes by the file's name, and then by "
        "its start. `module:function` is a reader of your own.",
    )
    text_field: Names | None = Field(
        default=None,
        description="The fields or columns that hold the text, dotted for nesting. Several are "
        "joined by a blank line, `*` is all that hold prose, and `**` every string. Found by "
        "itself where that is plain.",
    )
    id_field: str | None = Field(
        default=None,
        description="The field that names a document. If it is set, a later record replaces an "
        "earlier one with its id. Unset, `id` names a document and replaces nothing.",
    )
    where: dict[str, Values] = Field(
        default={},
        description="Keeps only the records whose fields have one of these values, such as "
        "`{lang: en, year: [2024, 2025]}`.",
    )
    documents: Literal["auto", "paragraph", "line", "file"] = Field(
        default="auto",
        description="What one document of plain text, Markdown or HTML is. For plain text `auto` "
        "takes paragraphs if blank lines often divide the start of the file, and otherwise lines. "
        "For the others it takes the file.",
    )
    records: str | None = Field(
        default=None,
        description="Of a JSON file that is one object, the field with the list of records. "
        "Found by itself if there is only one.",
    )


class Source(Reading):
    """Files with reading settings of their own."""

    path: str = Field(description="A file, a folder or a glob, on a disk or in a bucket.")
    weight: float | None = Field(
        default=None,
        gt=0,
        description="This entry's share of training, against the others' weights, whatever its "
        "size. Once one entry has a weight, those without have 1.",
    )


def _sources(given: Any) -> Any:
    return [{"path": item} if isinstance(item, str) else item for item in listed(given)]


class CorpusStep(BaseModel):
    """A function of a document's text. The other keys of its entry are its keyword arguments."""

    model_config = ConfigDict(frozen=True, extra="allow")

    step: str

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}


def _steps(given: Any) -> Any:
    return [{"step": item} if isinstance(item, str) else item for item in listed(given or [])]


class Filters(Settings):
    """Drop documents of poor quality. All are off unless set."""

    min_length: int = Field(default=0, ge=0, description="Fewest characters in a document.")
    max_length: int | None = Field(default=None, ge=1, description="Most characters.")
    max_symbols: float = Field(
        default=1.0,
        ge=0,
        le=1,
        description="Greatest share of punctuation and symbols among the characters other than "
        "white space. Prose has under 0.2.",
    )
    max_repetition: float = Field(
        default=1.0,
        ge=0,
        le=1,
        description="Greatest share of a document's runs of five words that repeat an earlier "
        "one. Prose has under 0.3.",
    )


class MinHash(Settings):
    """How `dedup: near` finds copies."""

    threshold: float = Field(
        default=0.8,
        ge=0,
        le=1,
        description="Least Jaccard similarity of two documents' shingles, as the hashes estimate "
        "it. Below 0.75, also lower `rows`.",
    )
    shingle: int = Field(default=5, ge=1, le=100, description="Words in a shingle.")
    bands: int = Field(default=14, ge=1, le=64, description="Chances for two documents to meet.")
    rows: int = Field(default=8, ge=1, le=16, description="Hashes that must agree in one band.")


class Overlap(Settings):
    """Keeps evaluation text out of training."""

    files: Names = Field(
        default=[],
        description="Evaluation files, such as a benchmark's questions. They are only compared "
        "with. So are files under `validation` and `test`, unless `dedup` is `none`.",
    )
    words: int = Field(
        default=13,
        ge=0,
        le=100,
        description="A training document is dropped if it shares a run of so many words with one "
        "of those files. 0 turns this off.",
    )


class Corpus(Reading, Normalization):
    """The text."""

    sources: Annotated[list[Source], BeforeValidator(_sources)] = Field(
        min_length=1,
        description="Files, folders or globs, also as s3:// or gs:// URLs. An entry may be "
        "`{path: ...}` with a `weight`, and with its own keys from `encoding` to `records`.",
    )
    on_error: Literal["stop", "skip"] = Field(
        default="stop",
        description="`skip` sets a record or a file that cannot be read aside as `broken`.",
    )
    replace: Literal["auto", "always", "never"] = Field(
        default="auto",
        description="Whether a later record takes the place of one with the same id. With `auto` "
        "it does in the sources that have an `id_field`.",
    )
    exclude: Names = Field(
        default=[],
        description="Ids of documents whose text is never stored or learned from, nor that of "
        "their exact copies.",
    )
    exclude_files: Names = Field(default=[], description="Files of such ids, one on each line.")
    steps: Annotated[list[CorpusStep], BeforeValidator(_steps)] = Field(
        default=[],
        exclude_if=lambda steps: not steps,
        description="Functions that change or drop each document, in this order: `mask_emails`, "
        "`mask_phones`, `{step: remove, pattern: ...}`, `{step: replace, pattern: ..., "
        "replacement: ...}`, or your own as `module:function`.",
    )
    filters: Filters = Filters()
    dedup: Literal["none", "exact", "near"] = Field(
        default="exact",
        description="`exact` keeps one copy of identical documents, and `near` also of similar "
        "ones. Those under 100 bytes, such as queries, keep their repeats within one split.",
    )
    minhash: MinHash = MinHash()
    validation: Annotated[
        Literal["auto"] | float | list[str], BeforeValidator(_auto_or_held_out)
    ] = Field(
        default="auto",
        description="Held-out text that models are scored and judged on: a share of the "
        "documents, chosen by a hash of their text, or a list of files. `auto` is 1%, and up to "
        "10% of a small corpus.",
    )
    test: HeldOut = Field(default=0.0, description="Text that no stage learns from or scores on.")
    overlap: Overlap = Overlap()

    @property
    def references(self) -> list[str]:
        """The user's own steps and readers."""
        formats = [source.format for source in self.sources]
        names = [*(step.step for step in self.steps), self.format, *formats]
        return sorted(set(filter(is_reference, names)))

    def share(self, split: Literal["validation", "test"]) -> float:
        held_out = getattr(self, split)
        if held_out == "auto":  # a run settles it once it knows the size of the text
            return AUTO_SHARES[0]
        return 0.0 if isinstance(held_out, list) else held_out

    @property
    def weights(self) -> dict[str, float]:
        """By each entry's path. Empty if the sources are mixed as they come."""
        if all(source.weight is None for source in self.sources):
            return {}
        return {source.path: source.weight or 1.0 for source in self.sources}

    @model_validator(mode="after")
    def _leaves_training_text(self) -> "Corpus":
        if self.share("validation") + self.share("test") >= 1:
            raise ValueError("validation and test together leave nothing to train on")
        if self.weights and len(self.weights) < len(self.sources):
            raise ValueError("with weights, each path can be only one entry of sources")
        return self

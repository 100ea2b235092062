"""The settings of the `documents` stage: the sources, how to read them, and what to drop."""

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
from ..plugins import code_digest, is_reference
from .settings import Normalization, Settings, StringList, as_list

# The wildcards of `text_field`: all fields that hold prose, and all strings.
EVERY_FIELD = "*"
EVERY_STRING = "**"
# The start of the note about excluded ids that match no document.
UNMATCHED_IDS_NOTE = "No source has"
# The shares that `validation: auto` chooses among, and how much it aims to hold out.
AUTO_SHARES = (0.01, 0.02, 0.05, 0.1)
ENOUGH_HELD_OUT_BYTES = 100_000
ENOUGH_HELD_OUT_DOCUMENTS = 30
# Where the largest share would give less than this, holding out more would only cost text.
MIN_HELD_OUT_BYTES = 1_500
MIN_HELD_OUT_DOCUMENTS = 3
# YAML reads these words as booleans.
_TRUE_WORDS = ("true", "yes", "on")
_FALSE_WORDS = ("false", "no", "off")


def share_to_hold_out(documents: int, size: int) -> float:
    """Returns the smallest share of a corpus that is enough to score on. `size` is in bytes."""
    max_share = AUTO_SHARES[-1]
    if max_share * size < MIN_HELD_OUT_BYTES or max_share * documents < MIN_HELD_OUT_DOCUMENTS:
        return AUTO_SHARES[0]
    needed = max(ENOUGH_HELD_OUT_BYTES / size, ENOUGH_HELD_OUT_DOCUMENTS / documents)
    return next((share for share in AUTO_SHARES if share >= needed), max_share)


def _parse_held_out(value: Any) -> float | list[str]:
    try:
        share = float(value)
    except (TypeError, ValueError):
        return _parse_held_out_files(value)
    if not 0 <= share < 1:
        raise ValueError(f"{value} is no share from 0 up to 1, nor a list of files")
    return share


def _parse_held_out_files(value: object) -> list[str]:
    if value is None or str(value).endswith("%"):
        raise ValueError("expected a share such as 0.05, 0 for none, or a list of files")
    paths = as_list(value)
    if any(isinstance(path, dict) for path in paths):
        raise ValueError("give paths here, and a file's own keys under sources")
    return paths


def _parse_validation(value: object) -> str | float | list[str]:
    return "auto" if str(value).lower() == "auto" else _parse_held_out(value)


def _parse_filter_values(values: object) -> list[str]:
    """Returns each way to write the values, which are compared as text since a CSV has no types."""
    return [spelling for value in as_list(values) for spelling in _spellings(value)]


def _spellings(value: object) -> list[str]:
    if isinstance(value, bool):
        return list(_TRUE_WORDS if value else _FALSE_WORDS)
    if isinstance(value, float) and value.is_integer():
        return [str(value), str(int(value))]
    return ["null" if value is None else str(value)]


def _canonical_encoding(name: str) -> str:
    if name == "auto":
        return name
    try:
        "a".encode(name)  # `lookup` alone would accept codecs that are not for text, such as hex
        return codecs.lookup(name).name
    except (LookupError, UnicodeError):
        raise ValueError(f"{name!r} is no text encoding that Python knows") from None


def _parse_delimiter(value: object) -> object:
    if value in ("tab", "\\t"):
        return "\t"
    if isinstance(value, str) and (not value.isascii() or value in ('"', "\n", "\r", "\0")):
        raise ValueError(f"{value!r} cannot be a delimiter")
    return value


def _parse_comment_prefix(value: object) -> object:
    word = str(value).lower()
    if word in _FALSE_WORDS:
        return False
    return "#" if word in _TRUE_WORDS else value


Encoding = Annotated[str, AfterValidator(_canonical_encoding)]
Delimiter = Annotated[
    Annotated[str, Field(min_length=1, max_length=1)] | None, BeforeValidator(_parse_delimiter)
]
CommentPrefix = Annotated[
    Annotated[str, Field(min_length=1)] | Literal[False] | None,
    BeforeValidator(_parse_comment_prefix),
]
ShareOrFiles = Annotated[float | list[str], BeforeValidator(_parse_held_out)]
FilterValues = Annotated[list[str], BeforeValidator(_parse_filter_values)]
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
    "pdf",
    "docx",
    "pptx",
    "odt",
    "epub",
    "xlsx",
    "eml",
    "mbox",
    "warc",
    "webpage",
    "xml",
]


def _check_format(name: str) -> str:
    if is_reference(name):
        return name
    if name.lower() not in FORMAT_NAMES:
        raise ValueError(f"unknown format {name!r}. {suggest(name, FORMAT_NAMES)}")
    return name.lower()


class TableOptions(Settings):
    """The encoding and the CSV dialect of a corpus, a knowledge base or labelled files."""

    encoding: Encoding = Field(
        default="auto",
        description="The text encoding, as a Python codec name. `auto` is UTF-8, unless the file "
        "declares another encoding or clearly has one.",
    )
    delimiter: Delimiter = Field(
        default=None,
        description="The character between a table's cells. If unset, a comma, a semicolon, a tab "
        "or a bar is detected.",
    )
    header: int | None = Field(
        default=None,
        ge=0,
        description="The number of the line with a table's column names. With 0 there is no "
        "header, and the columns are named `1`, `2` and so on. If unset, it is detected.",
    )
    quotes: bool | None = Field(
        default=None,
        description="Whether a table's cells may be enclosed in double quotes. If unset, it is "
        "detected.",
    )
    comments: CommentPrefix = Field(
        default=None,
        exclude_if=lambda prefix: prefix is None,
        description="The prefix of a comment line in a table, such as `'#'`, or `false` for none. "
        "If unset, a line is a comment if it starts with `# ` or `##` and has too few cells to be "
        "a row.",
    )
    sheet: str | None = Field(
        default=None,
        min_length=1,
        exclude_if=lambda name: name is None,
        description="The name of the sheet to read in a workbook. If unset, a corpus has all "
        "visible sheets, and any other table is the one sheet whose header fits.",
    )

    @field_validator("header", mode="before")
    @classmethod
    def _parse_header(cls, value: object) -> object:
        return int(value) if isinstance(value, bool) else value


class ReadOptions(TableOptions):
    """How to read a file."""

    format: Annotated[str, AfterValidator(_check_format)] = Field(
        default="auto",
        description=f"The file format: {', '.join(f'`{name}`' for name in FORMAT_NAMES[1:])}. "
        "`auto` detects it from the file's name, and then from its first bytes. `module:function` "
        "names a reader of your own.",
    )
    text_field: StringList | None = Field(
        default=None,
        description="The fields or columns that hold the text, with dots for nested fields. "
        "Several are joined by a blank line. `*` takes all fields that hold prose, and `**` every "
        "string. If unset, it is detected where there is no doubt.",
    )
    id_field: str | None = Field(
        default=None,
        description="The field that holds a document's id. If it is set, a later record replaces "
        "an earlier one with the same id. If unset, a field `id` names the document and replaces "
        "nothing.",
    )
    where: dict[str, FilterValues] = Field(
        default={},
        description="A filter that keeps only the records whose fields have one of the given "
        "values, such as `{lang: en, year: [2024, 2025]}`.",
    )
    documents: Literal["auto", "paragraph", "line", "file"] = Field(
        default="auto",
        description="What counts as one document in a file that holds one text: a `paragraph`, a "
        "`line` or the `file`. For plain text, `auto` takes paragraphs if the start of the file "
        "has many blank lines, and otherwise lines. For the other formats it takes the file.",
    )
    records: str | None = Field(
        default=None,
        description="The field that holds the list of records, in a JSON file that is a single "
        "object. If unset, it is detected where there is only one such list. In XML it is the name "
        "of a record's element, and by default the records are the root's children.",
    )


class Source(ReadOptions):
    """One entry of `corpus.sources`, which may override how its files are read."""

    path: str = Field(description="A file, a folder or a glob, on a disk or in a bucket.")
    weight: float | None = Field(
        default=None,
        gt=0,
        description="This source's sampling weight: its share of training relative to the other "
        "sources' weights, whatever its size. Once one source has a weight, the others default to "
        "1.",
    )


def _parse_sources(value: object) -> list[object]:
    return [{"path": item} if isinstance(item, str) else item for item in as_list(value)]


class CorpusStep(BaseModel):
    """A function of a document's text. The other keys of its entry are its keyword arguments."""

    model_config = ConfigDict(frozen=True, extra="allow")

    step: str = Field(description="A built-in step's name, or `module:function`.")

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}


def _parse_steps(value: object) -> list[object]:
    return [{"step": item} if isinstance(item, str) else item for item in as_list(value or [])]


class Filters(Settings):
    """Quality filters that drop documents. Each is off unless it is set."""

    min_length: int = Field(
        default=0, ge=0, description="Documents with fewer characters than this are dropped."
    )
    max_length: int | None = Field(
        default=None, ge=1, description="Documents with more characters than this are dropped."
    )
    max_symbols: float = Field(
        default=1.0,
        ge=0,
        le=1,
        description="A document is dropped if punctuation and symbols make up more than this share "
        "of its characters, not counting white space. Prose is under 0.2.",
    )
    max_repetition: float = Field(
        default=1.0,
        ge=0,
        le=1,
        description="A document is dropped if more than this share of its word 5-grams repeat an "
        "earlier one. Prose is under 0.3.",
    )


class MinHash(Settings):
    """How `dedup: near` finds near-duplicates, by MinHash and locality-sensitive hashing."""

    threshold: float = Field(
        default=0.8,
        ge=0,
        le=1,
        description="Two documents are near-duplicates if MinHash estimates the Jaccard similarity "
        "of their shingles to be at least this. Below 0.75, also lower `rows`.",
    )
    shingle: int = Field(default=5, ge=1, le=100, description="The length of a shingle, in words.")
    bands: int = Field(
        default=14,
        ge=1,
        le=64,
        description="The number of LSH bands. Two documents are compared if they agree in any one "
        "band.",
    )
    rows: int = Field(
        default=8,
        ge=1,
        le=16,
        description="The number of hashes in each LSH band, which must all agree.",
    )


class Overlap(Settings):
    """Decontamination, which keeps evaluation text out of the training text."""

    files: StringList = Field(
        default=[],
        description="Evaluation files that training text must not overlap with, such as a "
        "benchmark's questions. They are used only for this comparison. Files under `validation` "
        "and `test` are compared too, unless `dedup` is `none`.",
    )
    words: int = Field(
        default=13,
        ge=0,
        le=100,
        description="A training document is dropped if it shares an n-gram of this many words with "
        "an evaluation file. 0 turns this decontamination off.",
    )


class Corpus(ReadOptions, Normalization):
    """The text to train on, and how it is read, cleaned and split."""

    sources: Annotated[list[Source], BeforeValidator(_parse_sources)] = Field(
        min_length=1,
        description="The files, folders or globs that hold the text, which may be s3:// or gs:// "
        "URLs. An entry may also be `{path: ...}` with a `weight`, and with its own values for the "
        "keys from `encoding` to `records`.",
    )
    on_error: Literal["stop", "skip"] = Field(
        default="stop",
        description="What happens when a record or a file cannot be read. `stop` ends the run with "
        "an error, and `skip` drops it with the reason `broken`.",
    )
    replace: Literal["auto", "always", "never"] = Field(
        default="auto",
        description="Whether a later record replaces an earlier one with the same id: `always`, "
        "`never`, or with `auto` only in the sources that have an `id_field`.",
    )
    exclude: StringList = Field(
        default=[],
        description="The ids of documents whose text must never be stored or trained on. Their "
        "exact copies are excluded too.",
    )
    exclude_files: StringList = Field(
        default=[], description="Files that list the ids of documents to exclude, one on each line."
    )
    steps: Annotated[list[CorpusStep], BeforeValidator(_parse_steps)] = Field(
        default=[],
        exclude_if=lambda steps: not steps,
        description="Functions that change or drop each document, applied in the order given: "
        "`mask_emails`, `mask_phones`, `{step: remove, pattern: ...}`, `{step: replace, pattern: "
        "..., replacement: ...}`, `{step: keep_languages, languages: [en, de]}`, or your own as "
        "`module:function`.",
    )
    filters: Filters = Filters()
    dedup: Literal["none", "exact", "near"] = Field(
        default="exact",
        description="The kind of deduplication. `exact` keeps one copy of identical documents, "
        "`near` also of similar ones, and `none` keeps all. Documents under 100 bytes, such as "
        "queries, may repeat within one split.",
    )
    minhash: MinHash = MinHash()
    validation: Annotated[
        Literal["auto"] | float | list[str], BeforeValidator(_parse_validation)
    ] = Field(
        default="auto",
        description="The held-out text that models are scored and gated on. It is either a share "
        "of the documents, chosen by a hash of their text, or a list of files. `auto` is 1%, and "
        "up to 10% of a small corpus.",
    )
    test: ShareOrFiles = Field(
        default=0.0,
        description="The test set, as a share of the documents or a list of files. No stage trains "
        "or scores on it.",
    )
    overlap: Overlap = Overlap()

    @property
    def references(self) -> list[str]:
        """The `module:name` references to the user's own steps and readers."""
        formats = [source.format for source in self.sources]
        names = [*(step.step for step in self.steps), self.format, *formats]
        return sorted(set(filter(is_reference, names)))

    def code_digests(self) -> list[str]:
        """A hash of the source of each of the `references`."""
        return [code_digest(reference) for reference in self.references]

    def share(self, split: Literal["validation", "test"]) -> float:
        """Returns the share of documents that is held out, which is 0 if files are listed."""
        held_out = getattr(self, split)
        if held_out == "auto":  # a run chooses the share once it knows the size of the text
            return AUTO_SHARES[0]
        return 0.0 if isinstance(held_out, list) else held_out

    @property
    def weights(self) -> dict[str, float]:
        """Each source's weight, by its path. It is empty if no source has a weight."""
        if all(source.weight is None for source in self.sources):
            return {}
        return {source.path: source.weight or 1.0 for source in self.sources}

    @model_validator(mode="after")
    def _check_shares_and_weights(self) -> "Corpus":
        if self.share("validation") + self.share("test") >= 1:
            raise ValueError("validation and test together leave nothing to train on")
        if self.weights and len(self.weights) < len(self.sources):
            raise ValueError("with weights, each path can be only one entry of sources")
        return self

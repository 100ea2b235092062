"""The settings of tasks: labelled files, and how a model is fine-tuned on them."""

import operator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator, model_validator

from ..errors import suggest
from ..methods.neural import SIZES
from ..plugins import is_reference
from ..plugins.settings import load_declaration, or_plugin
from .corpus import TableOptions
from .settings import ModelSettings, Names, listed, with_default

RANDOM = "random"  # in place of a model to start from
SPLITS = ("train", "dev", "test")
# By kind, the keys of `columns`.
COLUMNS = {
    "classify": ("text", "pair", "label"),
    "tag": ("text", "words", "tags", "spans"),
    "qa": ("text", "question", "answers"),
    "coref": (),
    "relation": ("text", "words", "head", "tail", "label"),
    "typing": ("text", "words", "mention", "labels"),
    "parse": (),
    "seq2seq": ("text", "target"),
}


def _files_or_share(given: Any) -> Any:
    if isinstance(given, int | float):
        if not 0 < given < 1:
            raise ValueError("a share must be above 0 and below 1")
        return given
    return listed(given)


Held = Annotated[float | list[str], BeforeValidator(_files_or_share)]
OffsetRule = Literal[
    "characters", "utf-16", "utf-8", "crlf-as-one", "lf-as-two", "inclusive", "from-1"
]


class Labelling(TableOptions):
    """How to read labelled files."""

    kind: str
    columns: dict[str, str] = Field(
        default={},
        description="Which field or column is which, by name or by number from 1, such as "
        "`{text: review, label: 3}`. Found by itself where that is plain.",
    )
    relabel: dict[str, str] = Field(
        default={},
        description="Labels to read as others, such as `{Positive: positive, B-OTH: O}`.",
    )
    offsets: Annotated[list[OffsetRule], BeforeValidator(listed)] = Field(
        default=[],
        exclude_if=operator.not_,
        description="How spans that do not quote their text count: `characters`, `utf-16` or "
        "`utf-8`, and any of `crlf-as-one`, `lf-as-two`, `inclusive` ends and `from-1`. Found by "
        "itself where that is plain.",
    )

    @property
    def label_format(self) -> str:
        """The built-in kind whose labelled files these are."""
        if is_reference(self.kind):
            return load_declaration("kind", self.kind).label_format
        return self.kind

    @field_validator("offsets")
    @classmethod
    def _has_one_unit(cls, rules: list[str]) -> list[str]:
        if len({*rules} & {"characters", "utf-16", "utf-8"}) > 1:
            raise ValueError("it may name only one of characters, utf-16 and utf-8")
        return rules

    @model_validator(mode="after")
    def _has_those_columns(self) -> Self:
        for name in self.columns.keys() - {*(known := COLUMNS[self.label_format])}:
            raise ValueError(f"columns: {self.kind} has no {name!r}. {suggest(name, known)}")
        return self


class LabelSettings(Labelling):
    """A task's examples."""

    train: Names = Field(min_length=1, description="The labelled files to learn from.")
    dev: Held = Field(
        default=0.1,
        description="Files that choices are made on, or a share of `train` to hold out.",
    )
    test: Held | None = Field(default=None, description="The same, for what is only reported.")
    distinct_labels: Names = Field(
        default=[],
        exclude_if=operator.not_,
        description="Labels that are classes of their own, though they differ from another only in "
        "case, spacing or trailing punctuation.",
    )


def _kind(name: str) -> Any:
    return Field(default=name, description="What is predicted.")


def _network(about: str) -> Any:
    return Field(default="auto", description=about)


class TaskSettings(LabelSettings, ModelSettings):
    """What every task has."""

    unkeyed = ModelSettings.unkeyed | {
        *SPLITS,
        "models",
        "baseline",
        "micro_batch",
        "distinct_labels",
    }
    duration, unit = "seeds", "steps"
    architecture: ClassVar[tuple[str, ...]] = ()

    models: Names | None = Field(
        default=None, description="The recipe's models to score. Unset: all that suit the task."
    )
    init: str | None = Field(
        default=None,
        min_length=1,
        description="In place of `models`, one to fine-tune under the task's own name: a model "
        "above, a folder, a file of vectors, a hub `name[@revision]`, or `random`.",
    )
    baseline: str = Field(
        default="auto",
        min_length=1,
        description="What each of `models` is compared with: anything that `init` may be, or "
        "`none`. `auto` is the model's own `init`, or else itself with random weights.",
    )
    random: bool = Field(default=False, description="A control: forget what `init` has learned.")
    seeds: int = Field(
        default=3, ge=1, le=100, description="Trainings, of which the best on dev is published."
    )
    epochs: float | None = Field(
        default=None,
        ge=0,
        description="Passes over the examples. Unset, it suits the network, and a small set gets "
        "more.",
    )
    batch: int = Field(default=32, ge=1, description="Examples in a step.")
    micro_batch: int = Field(default=32, ge=1, description="Most examples held at once.")
    rate: float | None = Field(
        default=None,
        gt=0,
        description="The peak learning rate. Unset: 0.0384 over a transformer's width, which is "
        "0.00005 for BERT-base, or 0.003 for a network that is new.",
    )
    length: int = Field(
        default=256, ge=16, le=32_768, description="Tokens that a transformer reads at once."
    )
    dropout: float | None = Field(
        default=None, ge=0, lt=1, description="Unset: 0.1 in a transformer, and otherwise 0.3."
    )
    hidden: int = Field(default=128, ge=2, description="Width of the layers that the task adds.")
    language: str | None = Field(
        default=None,
        exclude_if=lambda language: language is None,
        description="Whose rules of case hold for its words. Unset: as for `words`.",
    )

    @property
    def method(self) -> str:
        return self.kind

    @property
    def labels(self) -> LabelSettings:
        return LabelSettings(**{key: getattr(self, key) for key in LabelSettings.model_fields})

    @model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if self.init and self.models:
            raise ValueError("init takes the place of models. Take out one of them")
        return self


class ClassifySettings(TaskSettings):
    """Gives a text or a pair of texts a label or a score."""

    kind: Literal["classify"] = _kind("classify")  # pyright: ignore
    network: Literal["auto", "pooler", "bag", "lstm", "ulmfit", "few-shot"] = _network(
        "`pooler` on a transformer, `ulmfit` on an LSTM, a `bag` of word vectors, an `lstm` over "
        "words, or `few-shot`: a language model that is shown examples, and not trained."
    )
    regression: bool | None = Field(
        default=None,
        description="The labels are scores. Unset: if most are numbers, some with fractions.",
    )
    plain_encoder: bool = Field(
        default=False,
        description="Read a sentence embedder as any other encoder, without its pooling, "
        "normalisation, length and prompts.",
    )
    shots: int = Field(default=8, ge=0, le=256, description="Examples that `few-shot` shows.")
    template: str = Field(
        default="Text: {text}\nLabel:",
        description="For `few-shot`, what stands before each label. It may have `{pair}` too.",
    )

    @field_validator("template")
    @classmethod
    def _has_the_text(cls, template: str) -> str:
        if "{text}" not in template:
            raise ValueError("it must have {text} in it")
        return template


class TagSettings(TaskSettings):
    """Finds entities in a text, or gives each word a tag."""

    kind: Literal["tag"] = _kind("tag")  # pyright: ignore
    network: Literal["auto", "linear", "window", "taglm"] = _network(
        "`linear` on a transformer, a `window` of word vectors, or `taglm`: an LSTM and a CRF, "
        "which also read a language model's states."
    )


class QaSettings(TaskSettings):
    """Finds the answer to a question in a passage."""

    kind: Literal["qa"] = _kind("qa")  # pyright: ignore
    network: Literal["auto", "span", "bidaf"] = _network(
        "A transformer's `span` head, or `bidaf` over words."
    )
    batch: int = with_default(TaskSettings, "batch", 16)
    length: int = with_default(TaskSettings, "length", 384)
    hidden: int = with_default(TaskSettings, "hidden", 64)
    stride: int = Field(default=128, ge=0, description="Tokens that two windows share.")
    longest: int = Field(default=30, ge=1, description="Most tokens in an answer.")


class CorefSettings(TaskSettings):
    """Finds the mentions in a document that refer to the same thing."""

    kind: Literal["coref"] = _kind("coref")  # pyright: ignore
    network: Literal["auto", "spans", "ranking", "pairs"] = _network(
        "`spans` finds its own mentions. `ranking` and `pairs` are given them."
    )
    batch: int = with_default(TaskSettings, "batch", 1)
    hidden: int = with_default(TaskSettings, "hidden", 64)
    longest: int = Field(default=30, ge=1, description="Most words in a mention that it finds.")
    spans_per_word: float = Field(default=0.4, gt=0, le=5, description="Candidates that are kept.")
    antecedents: int = Field(default=50, ge=1, description="Earlier mentions that each looks at.")


class RelationSettings(TaskSettings):
    """Names the relation between two mentions in a text."""

    kind: Literal["relation"] = _kind("relation")  # pyright: ignore


class TypingSettings(TaskSettings):
    """Gives a mention in a text any number of types."""

    kind: Literal["typing"] = _kind("typing")  # pyright: ignore


class ParseSettings(TaskSettings):
    """Finds each word's head in a sentence, and their relation."""

    kind: Literal["parse"] = _kind("parse")  # pyright: ignore
    network: Literal["auto", "graph", "transition"] = _network(
        "The biaffine `graph` parser, or the `transition`-based one."
    )
    decoder: Literal["edmonds", "eisner"] = Field(
        default="edmonds", description="Of `graph`: any tree, or with `eisner` a projective one."
    )
    tags: Literal["none", "upos", "xpos"] = Field(
        default="none", description="The column of tags that it is given, also when it predicts."
    )


class Seq2SeqSettings(TaskSettings):
    """Writes one text from another: a translation, a summary, or data in words."""

    kind: Literal["seq2seq"] = _kind("seq2seq")  # pyright: ignore
    network: Literal["auto", "recurrent", "transformer"] = _network(
        "From `random`, a `recurrent` encoder and decoder or a `transformer`. T5 and GPT stay so."
    )
    batch: int = with_default(TaskSettings, "batch", 64)
    hidden: int = with_default(TaskSettings, "hidden", 256)
    attention: Literal["multiplicative", "dot", "reduced", "additive", "none"] = Field(
        default="multiplicative",
        description="Of `recurrent`: `multiplicative`, `dot`, `reduced`, `additive` or `none`.",
    )
    size: Literal[*SIZES] = Field(default="tiny", description="Of a new `transformer`.")  # pyright: ignore
    vocabulary: int = Field(default=6_000, ge=300, description="Subwords of a new network.")
    prefix: str = Field(default="", description="Stands before each text, as T5 expects.")
    beams: int = Field(default=4, ge=1, description="Texts that are searched at once.")


Task = Annotated[
    ClassifySettings
    | TagSettings
    | QaSettings
    | CorefSettings
    | RelationSettings
    | TypingSettings
    | ParseSettings
    | Seq2SeqSettings,
    Field(discriminator="kind"),
    or_plugin("kind"),
    SerializeAsAny(),  # pyright: ignore[reportCallIssue]
]

"""The base classes of all settings, and those of the word stages, which hash them into keys."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from ..errors import TextmillError, suggest
from .foreign_keys import advice_for
from .patterns import check_pattern

if TYPE_CHECKING:
    from .refresh import Refresh


class Settings(BaseModel):
    """Immutable settings, for which an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @classmethod
    def checked(cls, arguments: dict[str, Any]) -> Self:
        """Validates a function's arguments, and raises the first problem as a `TextmillError`."""
        try:
            return cls(**arguments)
        except ValidationError as error:
            problem = error.errors()[0]
            reason = problem["msg"].removeprefix("Value error, ")
            message = ": ".join([*map(str, problem["loc"]), reason])
            if not message.endswith((".", "?")):
                message += "."
            raise TextmillError(message) from None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, fields: object) -> object:
        if fields is None:  # a section that is written with nothing under it
            return {}
        if not isinstance(fields, dict):
            return fields
        for key in fields:
            if key not in cls.model_fields:
                advice = advice_for(str(key), cls) or suggest(str(key), cls.model_fields)
                raise ValueError(f"unknown key {key!r}. {advice}")
        return {
            key: _lowercase_choice(cls.model_fields[key].annotation, value)
            for key, value in fields.items()
        }


def _lowercase_choice(annotation: object, value: object) -> object:
    """Lets the value of a `Literal` be written in any letter case."""
    if get_origin(annotation) is not Literal or not isinstance(value, str):
        return value
    return value.lower() if value.lower() in get_args(annotation) else value


def as_list(value: object) -> list[Any]:
    """Lets a single item stand for a list of one, and turns paths into strings."""
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) if hasattr(item, "__fspath__") else item for item in items]


StringList = Annotated[list[str], BeforeValidator(as_list)]


class ModelSettings(Settings):
    """The settings that every method and task has."""

    # These keys change how training is monitored or fitted into memory, and not its result, so they
    # are left out of the model's cache key.
    unhashed_keys: ClassVar[set[str]] = {"checkpoint_seconds"}
    # The key for the length of training, if any. Raising its value resumes from a checkpoint.
    duration: ClassVar[str] = ""
    # What the training history counts in, such as "steps" or "epochs".
    unit: ClassVar[str] = ""
    # A refresh continues from the last version even if these keys have changed.
    refresh_adjustable_keys: ClassVar[set[str]] = {
        "seed",
        "weights",
        "steps",
        "epochs",
        "batch",
        "rate",
        "warmup",
        "decay",
        "weight_decay",
        "clip",
        "dropout",
        "mask_rate",
        "micro_batch",
        "sample",
        "negatives",
    }

    checkpoint_seconds: float = Field(
        default=60, ge=0, description="The time between two checkpoints, in seconds."
    )

    @property
    def method_name(self) -> str:
        """The recipe's `method`, or a task's `kind`."""
        return getattr(self, "method")  # noqa: B009 - each subclass declares its own Literal

    def continued(self, refresh: "Refresh") -> Self:
        """Returns the settings for continued training from the last version, in a refresh."""
        return self


def method_field(name: str) -> Any:
    description = "The training method, which decides what other keys the model has."
    return Field(default=name, description=description)


def with_default(settings: type[Settings], key: str, default: object) -> Any:
    """Redeclares an inherited field with another default, and the same description and bounds."""
    field = settings.model_fields[key]
    bounds = {
        name: getattr(constraint, name)
        for constraint in field.metadata
        for name in ("gt", "ge", "lt", "le")
        if hasattr(constraint, name)
    }
    return Field(default=default, description=field.description, **bounds)


class Normalization(Settings):
    """The Unicode normalisation of the corpus, which models also apply to their inputs."""

    normalize: Literal["nfc", "nfkc", "none"] = Field(
        default="nfc",
        description="The Unicode normalisation form. `nfc` composes accents. `nfkc` also replaces "
        "ligatures, full-width letters and superscripts. `none` keeps the text as it is.",
    )


class Mix(Settings):
    """The share of training that each entry of `corpus.sources` has."""

    weights: dict[str, Annotated[float, Field(gt=0)]] = {}


LANGUAGE_CODE = r"^[A-Za-z]{2,3}([-_]\w+)*$"


def is_turkic(language: str | None) -> bool:
    """Whether the language has a dotted and a dotless i, as Turkish and Azerbaijani do."""
    code = (language or "").replace("_", "-").partition("-")[0]
    return code.lower() in ("tr", "tur", "az", "aze")


class WordSplitting(Settings):
    """How text is split into words."""

    split: str = Field(
        default="unicode",
        description="How text is split into words: `unicode` (runs of letters, marks and digits), "
        "`whitespace`, or a regular expression that matches a word. A word never contains white "
        "space.",
    )
    segmenter: Literal["auto", "chinese", "japanese", "none"] = Field(
        default="auto",
        description="The word segmenter that further divides the runs of `split: unicode`: "
        "`chinese`, `japanese` or `none`. `auto` takes whichever each document needs. Each needs "
        "the extra of its name to be installed. All but `none` also segment Thai, Lao, Khmer and "
        "Burmese.",
    )
    dictionary: StringList = Field(
        default=[],
        description="Files of words that the segmenter must keep whole, with one word at the start "
        "of each line.",
    )
    language: str | None = Field(
        default=None,
        pattern=LANGUAGE_CODE,
        exclude_if=lambda language: language is None,
        description="The language whose casing rules apply to words, entity names and tasks, such "
        "as `tr`. If unset, it is `knowledge.language`.",
    )

    @field_validator("split")
    @classmethod
    def _check_split(cls, split: str) -> str:
        if split.isalpha() and split not in ("unicode", "whitespace"):
            raise ValueError(f"unknown rule {split!r}. {suggest(split, ['unicode', 'whitespace'])}")
        check_pattern(split)
        return split


class Words(WordSplitting):
    """The vocabulary of word vectors."""

    lowercase: bool = Field(
        default=True, description="Convert words to lower case before they are counted."
    )
    stop_words: StringList = Field(
        default=[],
        description="Files of stop words, one on each line, which are left out of the vocabulary.",
    )
    min_count: int | None = Field(
        default=None,
        ge=1,
        description="Words that occur fewer times than this are left out of the vocabulary. If "
        "unset, it is 5, or 1 if 5 would leave fewer than 100 words.",
    )
    unknown: bool = Field(
        default=False,
        description="Replace the words below `min_count` by `<unk>`, whose vector then stands for "
        "any out-of-vocabulary word.",
    )
    phrases: bool = Field(
        default=False,
        description="Detect phrases such as `new york`, and join them into single words such as "
        "`new_york`.",
    )
    phrase_score: float = Field(
        default=100,
        gt=0,
        description="The threshold of phrase detection: how many times more often than by chance a "
        "phrase's parts must occur together.",
    )


class Ngrams(Settings):
    """The word n-grams that are counted."""

    longest: int = Field(
        default=3, ge=2, le=10, description="The maximum length of an n-gram, in words."
    )
    min_count: int = Field(
        default=5, ge=1, description="N-grams that occur fewer times than this are left out."
    )


class Window(Settings):
    """The context window in which pairs of words are counted."""

    window: int = Field(
        default=10,
        ge=1,
        le=1000,
        description="The size of the context window, in words on each side.",
    )
    weighting: Literal["harmonic", "ramped", "flat"] = Field(
        default="harmonic",
        description="How a pair of words is weighted by its distance: 1/distance (`harmonic`), "
        "window - distance + 1 (`ramped`) or 1 (`flat`).",
    )


class Cooccurrence(Window):
    """The settings of the co-occurrence matrix."""

    sides: Literal["together", "apart"] = Field(
        default="together",
        description="Whether left and right contexts are counted `together` or `apart`.",
    )

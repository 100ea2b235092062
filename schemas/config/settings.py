"""What the data stages can be told. A stage's settings are part of its key."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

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
from .patterns import check_pattern


class Settings(BaseModel):
    """Frozen, and strict about keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @classmethod
    def checked(cls, given: dict[str, Any]) -> Self:
        """From arguments, and not from a recipe. The first fault is told in a sentence."""
        try:
            return cls(**given)
        except ValidationError as error:
            first = error.errors()[0]
            problem = ": ".join(
                [*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")]
            )
            raise TextmillError(
                problem if problem.endswith((".", "?")) else f"{problem}."
            ) from None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {} if given is None else given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return {key: _as_chosen(cls.model_fields[key].annotation, v) for key, v in given.items()}


def _as_chosen(kind: Any, value: Any) -> Any:
    """One of a few fixed words may be written in any letter case."""
    is_choice = get_origin(kind) is Literal and isinstance(value, str)
    return value.lower() if is_choice and value.lower() in get_args(kind) else value


def listed(given: Any) -> Any:
    items = given if isinstance(given, list | tuple) else [given]
    return [str(item) if hasattr(item, "__fspath__") else item for item in items]


Names = Annotated[list[str], BeforeValidator(listed)]


class ModelSettings(Settings):
    """What every method has."""

    # These change how training is watched or fitted into memory, and never its key.
    unkeyed: ClassVar[set[str]] = {"checkpoint_seconds"}
    # Raising this setting, if there is one, continues from a checkpoint.
    duration: ClassVar[str] = ""
    # What the steps of its history are.
    unit: ClassVar[str] = ""
    # A refresh goes on from the last version even if these have changed.
    adjustable: ClassVar[set[str]] = {
        *("seed", "weights", "steps", "epochs", "batch", "rate", "warmup", "decay", "weight_decay"),
        *("clip", "dropout", "mask_rate", "micro_batch", "sample", "negatives"),
    }

    checkpoint_seconds: float = Field(default=60, ge=0, description="Time between checkpoints.")

    @property
    def method_name(self) -> str:
        """The recipe's `method`, or a task's `kind`."""
        return getattr(self, "method")  # noqa: B009 - each subclass declares its own Literal

    def continued(self, refresh: Any) -> Self:
        """The settings with which it goes on from its last version."""
        return self


def method_named(name: str) -> Any:
    about = "How the model is trained. It decides which other keys there are."
    return Field(default=name, description=about)


def with_default(settings: type[Settings], key: str, default: Any) -> Any:
    field = settings.model_fields[key]
    bounds = {
        name: getattr(b, name)
        for b in field.metadata
        for name in ("gt", "ge", "lt", "le")
        if hasattr(b, name)
    }
    return Field(default=default, description=field.description, **bounds)


class Normalization(Settings):
    """The form that all text is brought to. Models bring what they are asked to it too."""

    normalize: Literal["nfc", "nfkc", "none"] = Field(
        default="nfc",
        description="Unicode's `nfc` composes accents. `nfkc` also replaces ligatures, full-width "
        "letters and superscripts. `none` keeps the text as it is.",
    )


class Mix(Settings):
    """The share of training that each entry of `corpus.sources` has."""

    weights: dict[str, Annotated[float, Field(gt=0)]] = {}


LANGUAGE_CODE = r"^[A-Za-z]{2,3}([-_]\w+)*$"


def is_turkic(language: str | None) -> bool:
    """Whether it has a dotted and a dotless i in both cases, as Turkish and Azerbaijani do."""
    code = (language or "").replace("_", "-").partition("-")[0]
    return code.lower() in ("tr", "tur", "az", "aze")


class Splitting(Settings):
    """Where words begin and end."""

    split: str = Field(
        default="unicode",
        description="`unicode` (runs of letters, marks and digits), `whitespace`, or a regular "
        "expression that matches a word. A word never holds white space.",
    )
    segmenter: Literal["auto", "chinese", "japanese", "none"] = Field(
        default="auto",
        description="Divides the runs of `split: unicode` further: `chinese`, `japanese` or "
        "`none`. `auto` takes whichever each document needs. Each needs the extra of its "
        "name. All but `none` divide Thai, Lao, Khmer and Burmese too.",
    )
    dictionary: Names = Field(
        default=[],
        description="Files of words that a segmenter keeps whole, one at the start of each line.",
    )
    language: str | None = Field(
        default=None,
        pattern=LANGUAGE_CODE,
        exclude_if=lambda language: language is None,
        description="Whose rules of case hold for words, names and tasks, such as `tr`. Unset: "
        "`knowledge.language`.",
    )

    @field_validator("split")
    @classmethod
    def _is_a_pattern(cls, split: str) -> str:
        if split.isalpha() and split not in ("unicode", "whitespace"):
            raise ValueError(f"unknown rule {split!r}. {suggest(split, ['unicode', 'whitespace'])}")
        check_pattern(split)
        return split


class Words(Splitting):
    """The vocabulary of word vectors."""

    lowercase: bool = Field(default=True, description="Count words in lower case.")
    stop_words: Names = Field(
        default=[], description="Files of words to leave out of the vocabulary, one on each line."
    )
    min_count: int | None = Field(
        default=None,
        ge=1,
        description="Rarer words are left out. Unset, it is 5, or 1 if 5 would leave fewer than "
        "100 words.",
    )
    unknown: bool = Field(
        default=False,
        description="The rarer words all become `<unk>`, whose vector stands for any word that "
        "a model does not know.",
    )
    phrases: bool = Field(
        default=False, description="Join n-grams such as `new york` into words: `new_york`."
    )
    phrase_score: float = Field(
        default=100,
        gt=0,
        description="How many times as often as by chance a phrase's parts must meet.",
    )


class Ngrams(Settings):
    """The runs of words that are counted."""

    longest: int = Field(default=3, ge=2, le=10, description="Most words in an n-gram.")
    min_count: int = Field(default=5, ge=1, description="Rarer n-grams are left out.")


class Window(Settings):
    """Which pairs of words count, and for how much."""

    window: int = Field(default=10, ge=1, le=1000, description="Words on each side.")
    weighting: Literal["harmonic", "ramped", "flat"] = Field(
        default="harmonic",
        description="A pair counts 1/distance (`harmonic`), window - distance + 1 (`ramped`) or 1 "
        "(`flat`).",
    )


class Cooccurrence(Window):
    """The counts of pairs."""

    sides: Literal["together", "apart"] = Field(
        default="together", description="Whether contexts before and after a word are told apart."
    )

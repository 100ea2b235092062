"""The settings of `adapt`, the method for those who simply want a better encoder."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ..config.settings import method_field, with_default
from .encoders import DenoisingSettings, EncoderSettings
from .neural import MAX_STEPS_OF_EPOCHS, WARM_START_DEFAULTS


class AdaptSettings(EncoderSettings):
    """A checkpoint that is adapted to your text, your entities and your tasks' text."""

    adam = (0.9, 0.98, 1e-6)
    rate_times_width = 0.128  # A network as wide as BERT-base gets 0.00017.

    method: Literal["adapt"] = method_field("adapt")
    mask_rate: float = with_default(DenoisingSettings, "mask_rate", 0.2)
    add_words: int = Field(
        default=30_000,
        ge=0,
        le=1_000_000,
        description="The most words to add to the checkpoint's vocabulary. They are the corpus's "
        "most frequent words among those that its tokenizer splits. With `links`, up to as many "
        "again come from the entities' names.",
    )
    vectors: str | None = Field(
        default=None,
        description="The name of the word vectors that the added words start from. If unset, it is "
        "the recipe's first `skipgram` model, or else one that is added as `word-vectors`.",
    )
    links: bool | None = Field(
        default=None,
        description="Also learn to tag the mentions that the linker finds. If unset, it does so if "
        "the recipe has `knowledge`.",
    )
    name_share: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="The share of the passages with links that are replaced by the surroundings of "
        "their mentions, with other names from the table in them.",
    )
    task_weight: float = Field(
        default=20,
        ge=0,
        description="How many times as often as the corpus's text the training text of its tasks "
        "is read, without the labels. That text gets at most a quarter of the examples.",
    )

    @property
    def reads_mentions(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return bool(self.links)

    @property
    def adds_names(self) -> bool:
        """Whether the words of the entities' names join the vocabulary."""
        return bool(self.links and self.add_words)

    @classmethod
    def warm_start_defaults(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return WARM_START_DEFAULTS | {"steps": MAX_STEPS_OF_EPOCHS, "dropout": 0.0, "decay": 0.5}

    @model_validator(mode="after")
    def _check_init(self) -> Self:
        if not self.init:
            raise ValueError("adapt needs a checkpoint, as in `init: google-bert/bert-base-cased`.")
        return self

    def masks(self) -> dict[str, Any]:
        hide = "units" if self.links else "words"
        return super().masks() | dict(hide=hide, merge=False)

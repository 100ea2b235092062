"""The settings that all neural methods share, and the sizes that give them defaults."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from ..config.refresh import Refresh, Seconds
from ..config.settings import ModelSettings


class SizePreset(NamedTuple):
    """A transformer's dimensions, and the training defaults that suit them."""

    layers: int
    width: int
    heads: int
    vocabulary: int
    defaults: dict[str, Any]


SIZES = {
    "tiny": SizePreset(
        layers=2,
        width=128,
        heads=2,
        vocabulary=4_000,
        defaults=dict(steps=3_000, batch=32, length=64, rate=1e-3, warmup=200, dropout=0.0),
    ),
    "mini": SizePreset(
        layers=4,
        width=256,
        heads=4,
        vocabulary=8_000,
        defaults=dict(steps=10_000, batch=64, length=128, rate=5e-4, warmup=500, dropout=0.1),
    ),
    "small": SizePreset(
        layers=4,
        width=512,
        heads=8,
        vocabulary=16_000,
        defaults=dict(steps=30_000, batch=128, length=128, rate=3e-4, warmup=1_000, dropout=0.1),
    ),
    "medium": SizePreset(
        layers=8,
        width=512,
        heads=8,
        vocabulary=30_000,
        defaults=dict(steps=50_000, batch=256, length=256, rate=2e-4, warmup=2_000, dropout=0.1),
    ),
    "base": SizePreset(
        layers=12,
        width=768,
        heads=12,
        vocabulary=30_000,
        defaults=dict(steps=100_000, batch=256, length=512, rate=1e-4, warmup=10_000, dropout=0.1),
    ),
    "large": SizePreset(
        layers=24,
        width=1024,
        heads=16,
        vocabulary=30_000,
        defaults=dict(steps=100_000, batch=256, length=512, rate=1e-4, warmup=10_000, dropout=0.1),
    ),
}
# The defaults of a model with an `init`. They are gentle enough for a checkpoint of any size.
WARM_START_DEFAULTS = dict(steps=10_000, batch=32, length=128, rate=1e-4, warmup=100, dropout=0.1)
WARM_START_EPOCHS = 3
MAX_STEPS_OF_EPOCHS = 100_000  # where a recipe sets `epochs`, and no `steps`
REFRESH_STEPS = 500
HEAD_WIDTH = 64  # at every size
MAX_TIMED_STEPS = 50  # that are taken to turn a budget into steps


def by_size(
    key: str, description: str, defaults: dict[str, Any] = SIZES["tiny"].defaults, **bounds: Any
) -> Any:
    """Declares a field whose default depends on `size`. `defaults` are those of `tiny`."""
    description = f"{description} The default depends on `size`."
    return Field(default=defaults[key], description=description, **bounds)


def _optional_size(description: str, most: int) -> Any:
    description = f"{description} If unset, it follows from `size`."
    return Field(
        default=None, ge=1, le=most, exclude_if=lambda size: size is None, description=description
    )


class WarmStartSettings(ModelSettings):
    """A model that can be warm-started from a checkpoint, whose tokenizer it then uses."""

    # These keys describe a new network, and so cannot be changed together with `init`.
    architecture: ClassVar[tuple[str, ...]] = ()

    init: str | None = Field(
        default=None,
        min_length=1,
        description="The checkpoint to warm-start from, for continued pretraining: a hub "
        "`name[@revision]`, a folder, or a model that is listed above this one. Its tokenizer is "
        "used too.",
    )


class NeuralSettings(WarmStartSettings):
    """The settings of the training loop, which all neural methods share."""

    unhashed_keys = ModelSettings.unhashed_keys | {"micro_batch", "log_every", "validate_every"}
    refresh_adjustable_keys = ModelSettings.refresh_adjustable_keys | {"budget"}
    duration = "steps"
    unit = "steps"
    adam: ClassVar[tuple[float, float, float]] = (0.9, 0.999, 1e-8)  # the betas and epsilon
    architecture = ("size",)
    # For a loss with in-batch negatives, the number of examples that share their negatives.
    group_size: ClassVar[int] = 0
    warm_start_epochs: ClassVar[float | None] = WARM_START_EPOCHS
    # If it is set, the default `rate` is this divided by the width of `init`.
    rate_times_width: ClassVar[float | None] = None

    size: Literal["tiny", "mini", "small", "medium", "base", "large"] = Field(
        default="tiny",
        description="The size preset, from `tiny` to `large`. It sets the network's dimensions, "
        "and the defaults of several other keys.",
    )
    steps: int = by_size("steps", "The number of optimiser steps.", ge=0)
    epochs: float | None = Field(
        default=None,
        gt=0,
        exclude_if=lambda epochs: epochs is None,
        description="The number of passes over the training text, after which training ends even "
        "if steps are left. `warmup` is then at most a tenth of the steps taken. With `init`, and "
        f"with neither `steps` nor `budget`, it is {WARM_START_EPOCHS}.",
    )
    budget: Seconds | None = Field(
        default=None,
        exclude_if=lambda budget: budget is None,
        description="The time to train for, such as `20m` or `6h`, in place of `steps`. The first "
        "run times some steps and records how many fit, and later runs keep that number. Unless "
        "`warmup` is set, it is at most a tenth of them.",
    )
    batch: int = by_size(
        "batch",
        "The global batch size: the examples in one optimiser step, over all workers.",
        ge=1,
    )
    length: int = by_size(
        "length", "The sequence length, in tokens, including the special ones.", ge=8, le=32_768
    )
    rate: float = by_size("rate", "The peak learning rate.", gt=0)
    warmup: int = by_size(
        "warmup", "The number of warm-up steps, in which the learning rate rises to its peak.", ge=0
    )
    decay: float = Field(
        default=0.2,
        ge=0,
        le=1,
        description="The share of the steps, at the end of training, in which the learning rate "
        "decays to 0.",
    )
    weight_decay: float = Field(
        default=0.01,
        ge=0,
        description="The weight decay, which applies to all weights except norms and biases.",
    )
    clip: float = Field(
        default=1.0,
        gt=0,
        description="The maximum gradient norm. Larger gradients are clipped to it.",
    )
    dropout: float = by_size(
        "dropout", "The dropout probability of hidden states and attention weights.", ge=0, lt=1
    )
    micro_batch: int = Field(
        default=32,
        ge=1,
        description="The most examples in one forward pass of a worker. Gradients are accumulated "
        "until they cover `batch`.",
    )
    log_every: int = Field(
        default=20,
        ge=1,
        description="The number of steps between two records of the training loss.",
    )
    validate_every: int = Field(
        default=250,
        ge=1,
        description="The number of steps between two evaluations on the validation text.",
    )

    @property
    def steps_per_row(self) -> int:
        """The number of steps that one batch of rows lasts. It is over 1 under truncated BPTT."""
        return 1

    @property
    def rows(self) -> int:
        """The number of rows that the whole training reads from the `masks` stage.

        Until a budget has been turned into steps, it is the number that timing them reads.
        """
        steps = MAX_TIMED_STEPS if self.budget else self.steps
        return math.ceil(steps / self.steps_per_row) * self.batch

    def with_steps(self, steps: int) -> Self:
        """Returns these settings with the steps that the budget has come to, in its place."""
        warmup = self.warmup if "warmup" in self.model_fields_set else min(self.warmup, steps // 10)
        return self.model_copy(update={"budget": None, "steps": steps, "warmup": warmup})

    def ending_after(self, steps: int) -> Self:
        """Returns these settings with at most so many steps, as `epochs` may allow."""
        if steps >= self.steps:
            return self
        return self.model_copy(update={"steps": steps, "warmup": min(self.warmup, steps // 10)})

    @classmethod
    def defaults_of(cls, size: str, fields: dict[str, Any]) -> dict[str, Any]:
        """Returns the defaults of a new network. `fields` are the keys that the recipe sets."""
        return SIZES[size].defaults

    @classmethod
    def warm_start_defaults(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Returns the defaults of a network with an `init`."""
        return WARM_START_DEFAULTS

    @classmethod
    def _defaults_for(cls, size: str, fields: dict[str, Any]) -> dict[str, Any]:
        is_warm = fields.get("init")
        defaults = cls.warm_start_defaults(fields) if is_warm else cls.defaults_of(size, fields)
        if "steps" in fields or fields.get("budget"):
            return defaults
        if fields.get("epochs"):
            return defaults | {"steps": MAX_STEPS_OF_EPOCHS}
        if is_warm:
            return defaults | {"epochs": cls.warm_start_epochs}
        return defaults

    def continued(self, refresh: Refresh) -> Self:
        steps = refresh.steps or min(self.steps, REFRESH_STEPS)
        update = {
            "steps": steps,
            "warmup": min(self.warmup, steps // 10),
            "decay": 0.9,
            "rate": self.rate / 2 * refresh.rate_scale,
        }
        return self.model_copy(update=update)

    @property
    def keys_settled_later(self) -> set[str]:
        """Those whose defaults only a run can work out."""
        keys = {"steps", "warmup"} if self.budget else set()
        return keys | {"rate"} if self.rate_times_width else keys

    @model_serializer(mode="wrap")
    def _without_unknown_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leaves out the defaults that a run replaces, so that a saved recipe means the same."""
        fields = serialize(self)
        for key in self.keys_settled_later - self.model_fields_set:
            fields.pop(key, None)
        return fields

    @model_validator(mode="wrap")
    @classmethod
    def _apply_size_defaults(cls, fields: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(fields, dict):
            return validate(fields)
        size = str(fields.get("size", "tiny")).lower()
        if size not in SIZES:
            return validate(fields)
        settings = validate(cls._defaults_for(size, fields) | fields)
        if settings.budget == 0:
            raise ValueError("budget must be above 0. To train nothing, set steps to 0 instead.")
        if settings.budget and "steps" in fields:
            raise ValueError("budget and steps both say how long to train. Take out one of them.")
        if settings.init:
            for key in cls.architecture:
                if getattr(settings, key) != cls.model_fields[key].default:
                    raise ValueError(f"init brings its own architecture. Take out {key}, or init.")
        # The defaults do not count as set, so that they follow a later override of `size`.
        settings.model_fields_set.intersection_update(fields)
        return settings


class TransformerSettings(NeuralSettings):
    """The dimensions of a new transformer. `size` still gives the defaults of its training."""

    architecture = ("size", "layers", "width", "heads")

    layers: int | None = _optional_size("The number of layers.", most=256)
    width: int | None = _optional_size("The size of the hidden states.", most=16_384)
    heads: int | None = _optional_size(
        f"The number of attention heads. A `width` gets one for every {HEAD_WIDTH}.", most=256
    )

    @property
    def shape(self) -> SizePreset:
        size = SIZES[self.size]
        width = self.width or size.width
        heads = self.heads or max(1, width // HEAD_WIDTH)
        return size._replace(layers=self.layers or size.layers, width=width, heads=heads)

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        _, width, heads, *_ = self.shape
        if width % (4 * heads):
            raise ValueError(
                f"{heads} heads cannot share a width of {width}, since each needs a multiple of 4. "
                "Change width or heads."
            )
        return self


def muon_defaults(size: str, rate_factor: int) -> dict[str, Any]:
    """The defaults of the presets `modern`, whose matrices Muon trains."""
    defaults = SIZES[size].defaults
    rate, warmup = rate_factor * defaults["rate"], defaults["warmup"] // 10
    return defaults | dict(rate=rate, warmup=warmup, decay=0.7, weight_decay=0.01)

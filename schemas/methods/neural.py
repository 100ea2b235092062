"""The settings that all neural methods share, and the sizes that give them defaults."""

from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from ..config.refresh import Refresh
from ..config.settings import ModelSettings


class SizePreset(NamedTuple):
    """A transformer's shape, and the defaults that suit it."""

    layers: int
    width: int
    heads: int
    vocabulary: int
    defaults: dict[str, Any]


def schedule(*values: float) -> dict[str, Any]:
    return dict(zip(("steps", "batch", "length", "rate", "warmup", "dropout"), values, strict=True))


SIZES = {
    "tiny": SizePreset(2, 128, 2, 4_000, schedule(3_000, 32, 64, 1e-3, 200, 0.0)),
    "mini": SizePreset(4, 256, 4, 8_000, schedule(10_000, 64, 128, 5e-4, 500, 0.1)),
    "small": SizePreset(4, 512, 8, 16_000, schedule(30_000, 128, 128, 3e-4, 1_000, 0.1)),
    "medium": SizePreset(8, 512, 8, 30_000, schedule(50_000, 256, 256, 2e-4, 2_000, 0.1)),
    "base": SizePreset(12, 768, 12, 30_000, schedule(100_000, 256, 512, 1e-4, 10_000, 0.1)),
    "large": SizePreset(24, 1024, 16, 30_000, schedule(100_000, 256, 512, 1e-4, 10_000, 0.1)),
}
# Gentle enough for a checkpoint of any size.
CONTINUING = schedule(1_000, 32, 128, 1e-4, 100, 0.1)
REFRESH_STEPS = 500


def by_size(key: str, description: str, **bounds: Any) -> Any:
    default = SIZES["tiny"].defaults[key]
    return Field(default=default, description=f"{description} Default by `size`.", **bounds)


class WarmStartSettings(ModelSettings):
    """A model that may start from a network, and then has that one's tokenizer."""

    # These describe a new network. One from `init` has its own.
    architecture: ClassVar[tuple[str, ...]] = ()

    init: str | None = Field(
        default=None,
        min_length=1,
        description="A checkpoint to go on from, with its tokenizer: a hub `name[@revision]`, a "
        "folder, or a model above this one.",
    )


class NeuralSettings(WarmStartSettings):
    """What the training loop is told."""

    unkeyed = ModelSettings.unkeyed | {"micro_batch", "log_every", "validate_every"}
    duration = unit = "steps"
    adam: ClassVar[tuple[float, float, float]] = (0.9, 0.999, 1e-8)  # the betas and epsilon
    architecture = ("size",)
    # For a loss that tells an example's entity from those of others: how many form a group.
    group_size: ClassVar[int] = 0

    size: Literal["tiny", "mini", "small", "medium", "base", "large"] = Field(
        default="tiny", description="The network's shape. It also sets the defaults marked so."
    )
    steps: int = by_size("steps", "Optimiser steps.", ge=0)
    batch: int = by_size("batch", "Examples in a step, over all workers.", ge=1)
    length: int = by_size("length", "Tokens in an example, with the special ones.", ge=8, le=32_768)
    rate: float = by_size("rate", "The peak learning rate.", gt=0)
    warmup: int = by_size("warmup", "Steps in which the rate rises to its peak.", ge=0)
    decay: float = Field(
        default=0.2, ge=0, le=1, description="Last share of the steps, where the rate falls to 0."
    )
    weight_decay: float = Field(default=0.01, ge=0, description="On all but norms and biases.")
    clip: float = Field(default=1.0, gt=0, description="Largest norm of the gradient.")
    dropout: float = by_size("dropout", "On hidden states and attention.", ge=0, lt=1)
    micro_batch: int = Field(
        default=32, ge=1, description="Most examples that a worker holds at once."
    )
    log_every: int = Field(default=20, ge=1, description="Steps between training loss records.")
    validate_every: int = Field(default=250, ge=1, description="Steps between validations.")

    @property
    def period(self) -> int:
        """The steps that one batch of the `masks` stream's rows lasts."""
        return 1

    @property
    def rows(self) -> int:
        return -(-self.steps // self.period) * self.batch

    @classmethod
    def defaults_of(cls, size: str, given: dict[str, Any]) -> dict[str, Any]:
        return SIZES[size].defaults

    def continued(self, refresh: Refresh) -> Self:
        steps = refresh.steps or min(self.steps, REFRESH_STEPS)
        shorter = {"steps": steps, "warmup": min(self.warmup, steps // 10), "decay": 0.9}
        return self.model_copy(update=shorter | {"rate": self.rate / 2 * refresh.rate_scale})

    @model_validator(mode="wrap")
    @classmethod
    def _defaults_by_size(cls, given: Any, validate: Any) -> Any:
        if not isinstance(given, dict) or (size := str(given.get("size", "tiny"))) not in SIZES:
            return validate(given)
        settings = validate(
            (CONTINUING if given.get("init") else cls.defaults_of(size, given)) | given
        )
        for key in cls.architecture if settings.init else ():
            if getattr(settings, key) != cls.model_fields[key].default:
                raise ValueError(f"init brings its own architecture. Take out {key}, or init.")
        settings.model_fields_set.intersection_update(given)  # so they follow a later `size`
        return settings

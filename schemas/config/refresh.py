"""The settings of a refresh, which ingests new text and continues training on it."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, ByteSize, Field, TypeAdapter

from ..workspace.artifacts import Part
from .settings import Settings

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def _parse_seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    unit = value.lstrip("0123456789.")
    try:
        return float(value.removesuffix(unit)) * _SECONDS_PER_UNIT[unit.strip() or "s"]
    except (ValueError, KeyError):
        raise ValueError(f"{value!r} is no time such as 90, 30s, 10m, 6h or 1d") from None


def _bytes_of(size: object) -> int:
    return int(TypeAdapter(ByteSize).validate_python(size))


def _checked_size(size: object) -> str:
    try:
        _bytes_of(size)
    except ValueError:
        raise ValueError(f"{size!r} is no amount of text such as 500KB or 2GB") from None
    return str(size)


Seconds = Annotated[float, BeforeValidator(_parse_seconds), Field(ge=0)]


class Refresh(Settings):
    """What `textmill refresh` and `textmill watch` do."""

    # These change what a continued model learns, or whether it is published, and so are part of its
    # cache key.
    keyed: ClassVar[set[str]] = {"steps", "epochs", "rate_scale", "replay", "tolerance", "gate"}

    steps: int | None = Field(
        default=None,
        ge=1,
        description="The number of steps for which a refresh continues training a network. If "
        "unset, it is 500, or the model's own `steps` if that is less.",
    )
    epochs: int | None = Field(
        default=None,
        ge=1,
        description="The number of epochs for which a refresh continues training vectors. If "
        "unset, word2vec makes its usual number over the new text, and GloVe and TransE make a "
        "third of theirs over all counts or triples.",
    )
    rate_scale: float = Field(
        default=1,
        gt=0,
        description="A factor on the learning rate of continued training. With 1, a network "
        "continues at half of its `rate`, word2vec at a fifth, and methods that use AdaGrad at the "
        "full rate, since they keep their accumulated gradients.",
    )
    replay: float | None = Field(
        default=None,
        ge=0,
        lt=1,
        description="The share of continued training that replays older text, against forgetting. "
        "If unset, it is 0.5 for networks, 0.8 for word2vec and 0.9 for fastText, or as close to "
        "that as is possible without repeating any text too often.",
    )
    grow: bool = Field(
        default=False,
        description="Let a refresh append new words to the vocabulary, once they reach "
        "`words.min_count`.",
    )
    tolerance: float = Field(
        default=0.02,
        ge=0,
        description="A new version is published only if it is at most this much worse than the "
        "best one so far, as a share, on the stored held-out examples. This applies to `run` too.",
    )
    gate: str | None = Field(
        default=None,
        min_length=1,
        description="The name of one of the recipe's `tasks`. A new version is published only if "
        "it also holds up on that task's dev examples.",
    )
    keep: int = Field(
        default=5,
        ge=1,
        description="The number of versions of each model that a refresh keeps, in addition to the "
        "best one.",
    )
    min_text: Annotated[str, BeforeValidator(_checked_size)] = Field(
        default="10MB", description="`watch` trains a model once this much text is new to it."
    )
    max_wait: Seconds = Field(
        default=3600,
        description="`watch` also trains a model once any new text has waited this long, in "
        "seconds or as `10m`, `6h` or `1d`.",
    )
    settle: Seconds = Field(
        default=2,
        description="`watch` takes a file to be complete, and ingests it, once it has not changed "
        "for this many seconds.",
    )
    cron: str | None = Field(
        default=None,
        min_length=1,
        description="The schedule of Prefect's refresh deployment, as a cron expression such as `0 "
        "* * * *`.",
    )

    @property
    def min_bytes(self) -> int:
        return _bytes_of(self.min_text)


class Replay(Settings):
    """How continued training mixes new text with older text, in terms of the ledger's batches."""

    since: int  # the batches after this one are new to the model
    pinned: int  # the held-out text up to this batch is the generation's fixed validation set
    share: float | None = None  # the share of training that is older text


@dataclass(frozen=True)
class KeptIds:
    """The frozen ids that a stage must keep during a refresh."""

    batch: int  # the last batch that the ids were derived from
    ids: Part | None = None  # the stored vocabulary, if the stage has one
    grow: bool = False  # whether new words may be appended to it

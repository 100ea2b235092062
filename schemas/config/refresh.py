"""How new text is taken in, and how models go on learning from it."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, ByteSize, Field, TypeAdapter

from ..workspace.artifacts import Part
from .settings import Settings

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def _seconds(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    unit = given.lstrip("0123456789.")
    try:
        return float(given.removesuffix(unit)) * _SECONDS[unit.strip() or "s"]
    except (ValueError, KeyError):
        raise ValueError(f"{given!r} is no time such as 90, 30s, 10m, 6h or 1d") from None


def _bytes_of(size: Any) -> int:
    return int(TypeAdapter(ByteSize).validate_python(size))


def _checked_size(size: Any) -> str:
    try:
        _bytes_of(size)
    except ValueError:
        raise ValueError(f"{size!r} is no amount of text such as 500KB or 2GB") from None
    return str(size)


Seconds = Annotated[float, BeforeValidator(_seconds), Field(ge=0)]


class Refresh(Settings):
    """What `textmill refresh` and `textmill watch` do."""

    # These change what a continued model learns, or whether it is published.
    keyed: ClassVar[set[str]] = {"steps", "epochs", "rate_scale", "replay", "tolerance", "gate"}

    steps: int | None = Field(
        default=None,
        ge=1,
        description="Steps by which a network goes on. Unset: 500, or its own `steps` if fewer.",
    )
    epochs: int | None = Field(
        default=None,
        ge=1,
        description="Passes by which vectors go on. Unset: word2vec makes its usual number over "
        "the new text, and GloVe and TransE a third of theirs over all counts or triples.",
    )
    rate_scale: float = Field(
        default=1,
        gt=0,
        description="Multiplies the rate at which models go on. That is half of its own for a "
        "network, a fifth for word2vec, and its own under AdaGrad, which remembers its sums.",
    )
    replay: float | None = Field(
        default=None,
        ge=0,
        lt=1,
        description="Share of a continued training that is older text. Unset: 0.5 for networks, "
        "0.8 for word2vec and 0.9 for fastText, or as near as no text is repeated too often.",
    )
    grow: bool = Field(
        default=False, description="Append the words that have reached `words.min_count`."
    )
    tolerance: float = Field(
        default=0.02,
        ge=0,
        description="Share by which a new version may be worse than the best one so far, on the "
        "stored held-out examples. It holds for `run` too.",
    )
    gate: str | None = Field(
        default=None,
        min_length=1,
        description="One of `tasks`. A new version must hold up on its dev examples too.",
    )
    keep: int = Field(
        default=5, ge=1, description="Versions of each model that a refresh keeps, beside the best."
    )
    min_text: Annotated[str, BeforeValidator(_checked_size)] = Field(
        default="10MB", description="`watch` trains a model once so much text is new to it."
    )
    max_wait: Seconds = Field(
        default=3600,
        description="It also does once anything has waited so many seconds, or `10m`, `6h`, `1d`.",
    )
    settle: Seconds = Field(
        default=2, description="Seconds without a change, after which `watch` takes a file in."
    )
    cron: str | None = Field(
        default=None,
        min_length=1,
        description="When Prefect's refresh deployment runs, such as `0 * * * *`.",
    )

    @property
    def min_bytes(self) -> int:
        return _bytes_of(self.min_text)


class Replay(Settings):
    """Which of the ledger's batches are what to a model that goes on."""

    since: int  # those after it are new
    pinned: int  # the held-out text up to it is the generation's
    share: float | None = None  # of older text


@dataclass(frozen=True)
class Kept:
    """What a stage is told of a generation that it must stay within."""

    batch: int  # the last from which the ids were derived
    ids: Part | None = None
    grow: bool = False

"""What a trainer is handed, and what it hands back."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..schemas.artifacts import Manifest
from ..schemas.errors import TextmillError
from ..schemas.files import write_json


@dataclass(frozen=True)
class Job:
    """One model to train, as one of `workers` sees it. Only rank 0 writes."""

    name: str
    settings: Any
    seed: int
    inputs: dict[str, Manifest]
    folder: Path  # checkpoints and progress, shared with runs that differ only in duration
    out: Path  # the model's files go here
    tensorboard: Path | None = None
    threads: int = 1
    rank: int = 0
    workers: int = 1

    @property
    def method(self) -> str:
        return self.settings.method

    @property
    def progress(self) -> Path:
        return self.folder / "progress.json"

    def require_finite(self, value: float, when: str) -> None:
        if not math.isfinite(value):
            raise TextmillError(
                f"{self.name}: the loss became NaN or infinite {when}, and nothing was published. "
                f"Lower models.{self.name}.rate, which is {self.settings.rate:g}."
            )

    def finish(self, metrics: dict[str, Any], history: list[dict[str, float]]) -> None:
        write_json(self.out / "metrics.json", metrics)
        write_json(self.out / "history.json", history)

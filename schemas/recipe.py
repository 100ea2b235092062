"""The recipe: all that a run is told."""

import os
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from .artifacts import STAGE_VERSIONS
from .errors import TextmillError
from .models import Model
from .settings import Corpus, Names, Settings, Tokenizer, Words


def cores() -> int:
    """The cores that this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Evaluation(Settings):
    """Files that word vectors are scored on."""

    similarity: Names = Field(
        default=[], description="Files of two words and a rating a line, such as WordSim-353."
    )
    analogies: Names = Field(
        default=[], description="Files of four words a line, such as the Google analogies."
    )


class DataCompute(Settings):
    """Resources of the data stages."""

    workers: int | None = Field(
        default=None, ge=1, description="Partitions worked on at once. Unset: one for each core."
    )


class TrainCompute(Settings):
    """Resources of training."""

    workers: int = Field(
        default=1,
        ge=1,
        description="Ray Train workers. GloVe, and any model under `--local`, runs as one "
        "process with the threads of all of them.",
    )
    threads: int | None = Field(
        default=None, ge=1, description="Threads of each worker. Unset: its share of the cores."
    )
    device: Literal["auto", "cpu"] = Field(
        default="auto", description="Where networks train. Both values mean the CPU."
    )

    def layout(self, spread: bool) -> tuple[int, int]:
        """Workers, and the threads of each, for training that is spread or in one process."""
        workers = self.workers if spread else 1
        total = self.workers * self.threads if self.threads else cores()
        return workers, max(1, total // workers)


class Compute(Settings):
    """Where and how wide the work runs. No part of any key."""

    ray: Literal["local"] = Field(default="local", description="Ray starts on this machine.")
    data: DataCompute = DataCompute()
    train: TrainCompute = TrainCompute()


class Recipe(Settings):
    """A corpus, and the models to make from it."""

    workspace: str = Field(min_length=1, description="The folder for all that the run makes.")
    seed: int = Field(default=0, ge=0, lt=2**63, description="Seeds order, masks and weights.")
    corpus: Corpus
    words: Words = Words()
    tokenizer: Tokenizer = Tokenizer()
    models: dict[str, Model] = Field(default={}, description="The models to train, by name.")
    evaluation: Evaluation = Evaluation()
    tracking: list[Literal["tensorboard"]] = Field(
        default=["tensorboard"], description="Where losses are logged."
    )
    compute: Compute = Compute()

    @field_validator("workspace", mode="before")
    @classmethod
    def _takes_a_path(cls, workspace: Any) -> Any:
        return str(workspace) if isinstance(workspace, Path) else workspace

    @field_validator("models")
    @classmethod
    def _names_suit_folders(cls, models: dict[str, Model]) -> dict[str, Model]:
        for name in models:
            if not re.fullmatch(r"\w[\w-]*", name):
                raise ValueError(f"{name!r} cannot name a model: use letters, digits, _ and -")
            if name in STAGE_VERSIONS:
                raise ValueError(f"{name!r} names a stage: give the model another name")
        if len({name.casefold() for name in models}) < len(models):
            raise ValueError("two names differ only in case, which some file systems ignore")
        return models

    def anchored(self, folder: Path) -> "Recipe":
        """This recipe with absolute paths, where relative ones started at `folder`."""
        fields = self.model_dump(exclude_unset=True)
        fields["workspace"] = _absolute(self.workspace, folder)
        for source in fields["corpus"]["sources"]:
            source["path"] = _absolute(source["path"], folder)
        lists = [fields["corpus"].get(split) for split in ("validation", "test")]
        for paths in [*lists, *fields.get("evaluation", {}).values()]:
            if isinstance(paths, list):
                paths[:] = [_absolute(path, folder) for path in paths]
        return Recipe.model_validate(fields | {"models": self.models})


def _absolute(path: str, folder: Path) -> str:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise TextmillError(f"{path}: the environment variable {match[1]} is not set.")
        return os.environ[match[1]]

    expanded = re.sub(r"\$\{(\w+)\}", variable, path)
    if "://" in expanded:
        raise TextmillError(f"{path}: URLs are not supported. Name a local file or folder.")
    return os.path.normpath(folder.absolute() / os.path.expanduser(expanded))  # noqa: PTH111

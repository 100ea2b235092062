"""The recipe: all that a run is told."""

import os
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from .artifacts import STAGE_VERSIONS
from .compute import Compute
from .corpus import Corpus
from .errors import TextmillError
from .models import Model
from .places import Place, Url, follow, locate
from .settings import Names, Ngrams, Settings, Tokenizer, Words


class Evaluation(Settings):
    """Files that word vectors are scored on."""

    similarity: Names = Field(
        default=[], description="Files of two words and a rating a line, such as WordSim-353."
    )
    analogies: Names = Field(
        default=[], description="Files of four words a line, such as the Google analogies."
    )


class Recipe(Settings):
    """A corpus, and the models to make from it."""

    workspace: str = Field(
        min_length=1,
        description="The folder, or the s3:// or gs:// URL, for all that the run makes.",
    )
    seed: int = Field(default=0, ge=0, lt=2**63, description="Seeds order, masks and weights.")
    corpus: Corpus
    words: Words = Words()
    ngrams: Ngrams = Ngrams()
    tokenizer: Tokenizer = Tokenizer()
    models: dict[str, Model] = Field(default={}, description="The models to train, by name.")
    evaluation: Evaluation = Evaluation()
    tracking: list[Literal["tensorboard", "mlflow", "wandb"]] = Field(
        default=["tensorboard"],
        description="Where losses are logged: `tensorboard`, `mlflow`, `wandb`.",
    )
    compute: Compute = Compute()

    @field_validator("workspace", mode="before")
    @classmethod
    def _takes_a_path(cls, workspace: Any) -> Any:
        return str(workspace) if isinstance(workspace, Path | Url) else workspace

    @field_validator("models")
    @classmethod
    def _names_suit_folders(cls, models: dict[str, Model]) -> dict[str, Model]:
        for name in models:
            if not re.fullmatch(r"\w[\w-]*", name):
                raise ValueError(f"{name!r} cannot name a model: use letters, digits, _ and -")
            if name in STAGE_VERSIONS or name == "dropped":
                raise ValueError(f"{name!r} names a stage: give the model another name")
        if len({name.casefold() for name in models}) < len(models):
            raise ValueError("two names differ only in case, which some file systems ignore")
        return models

    def anchored(self, folder: Place) -> "Recipe":
        """This recipe with absolute paths, where relative ones started at `folder`."""
        fields = self.model_dump(exclude_unset=True)
        fields["workspace"] = _absolute(self.workspace, folder)
        for source in fields["corpus"]["sources"]:
            source["path"] = _absolute(source["path"], folder)
        lists = [fields["corpus"].get(split) for split in ("validation", "test")]
        lists.append(fields["corpus"].get("overlap", {}).get("files"))
        for paths in [
            *lists,
            *fields.get("words", {}).values(),
            *fields.get("evaluation", {}).values(),
        ]:
            if isinstance(paths, list):
                paths[:] = [_absolute(path, folder) for path in paths]
        models = {
            name: model.model_copy(update={"init": _absolute(init, folder)})
            if (init := getattr(model, "init", None))
            else model
            for name, model in self.models.items()
        }
        return Recipe.model_validate(fields | {"models": models})


def _absolute(path: str, folder: Place) -> str:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise TextmillError(f"{path}: the environment variable {match[1]} is not set.")
        return os.environ[match[1]]

    expanded = re.sub(r"\$\{(\w+)\}", variable, path)
    place = follow(locate(folder), os.path.expanduser(expanded))  # noqa: PTH111
    return os.path.normpath(place) if isinstance(place, Path) else str(place)

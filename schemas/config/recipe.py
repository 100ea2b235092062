"""The recipe: all that a run is told."""

import os
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..errors import TextmillError, suggest
from ..methods.knowledge import BlinkSettings, EntityEncoderSettings, EntityVectorsSettings
from ..methods.language import (
    KglmSettings,
    KnnLmSettings,
    LanguageModelSettings,
    NeuralLanguageSettings,
)
from ..methods.neural import NeuralSettings, WarmStartSettings
from ..methods.registry import Model
from ..methods.vectors import VectorSettings
from ..storage.paths import Location, Url, follow, locate
from ..workspace.artifacts import STAGE_VERSIONS
from .compute import Compute
from .corpus import Corpus
from .knowledge import COLUMNS, Knowledge
from .refresh import Refresh
from .settings import Names, Ngrams, Settings, Words, is_turkic
from .tasks import RANDOM, SPLITS, Task
from .tokens import Tokenizer

_VARIABLE = r"\$\{(\w+)\}"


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
    corpus: Corpus = Corpus.model_construct(sources=[])
    knowledge: Knowledge = Knowledge()
    words: Words = Words()
    ngrams: Ngrams = Ngrams()
    tokenizer: Tokenizer = Tokenizer()
    models: dict[str, Model] = Field(default={}, description="The models to train, by name.")
    tasks: dict[str, Task] = Field(default={}, description="What they are scored on, by name.")
    evaluation: Evaluation = Evaluation()
    refresh: Refresh = Refresh()
    tracking: list[Literal["tensorboard", "mlflow", "wandb"]] = Field(
        default=["tensorboard"],
        description="Where losses are logged: `tensorboard`, `mlflow`, `wandb`.",
    )
    compute: Compute = Compute()
    code: str | None = Field(
        default=None,
        exclude_if=lambda folder: folder is None,
        description="The folder of the modules that the recipe names as `module:name`, if they are "
        "not installed. Unset, it is the recipe's own folder.",
    )
    variables: dict[str, str] = Field(
        default={},
        description="Filled in by textmill: what each `${VARIABLE}` in a path stood for, so that "
        "the report and the models can leave it out.",
    )

    @model_validator(mode="before")
    @classmethod
    def _an_empty_corpus_is_none(cls, given: Any) -> Any:
        is_empty = isinstance(given, dict) and not given.get("corpus")
        is_empty = is_empty and (given.get("knowledge") or given.get("tasks"))
        return {k: v for k, v in given.items() if k != "corpus"} if is_empty else given

    @model_validator(mode="after")
    def _has_what_it_names(self) -> Self:
        if not (self.has_data or (self.tasks and not self.models)):
            raise ValueError("corpus: this key is required.")
        named: dict[str, tuple[Any, ...]] = {
            "knowledge.rerank": (self.knowledge.reranker, BlinkSettings, "no blink model")
        }
        for name, model in self.models.items():
            if isinstance(model, EntityEncoderSettings | KglmSettings):
                named[f"models.{name}.vectors"] = (
                    model.vectors,
                    EntityVectorsSettings,
                    "no entity vectors",
                )
            elif isinstance(model, NeuralLanguageSettings):
                named[f"models.{name}.vectors"] = model.vectors, VectorSettings, "no word vectors"
        for key, (name, kind, lack) in named.items():
            if name and not isinstance(self.models.get(name), kind):
                fit = [other for other, model in self.models.items() if isinstance(model, kind)]
                raise ValueError(f"{key}: the recipe has {lack} {name!r}. {suggest(name, fit)}")
        return self

    @model_validator(mode="after")
    def _tasks_have_their_models(self) -> Self:
        for name, task in self.tasks.items():
            if lacking := [own for own in task.models or () if own not in self.models]:
                advice = suggest(lacking[0], self.models)
                raise ValueError(f"tasks.{name}.models: there is no {lacking[0]!r}. {advice}")
            if name in self.models:
                raise ValueError(f"{name!r} names both a model and a task. Rename one.")
        if (gate := self.refresh.gate) and gate not in self.tasks:
            raise ValueError(
                f"refresh.gate: there is no task {gate!r}. {suggest(gate, self.tasks)}"
            )
        return self

    @property
    def has_data(self) -> bool:
        """To pretrain on."""
        return bool(self.corpus.sources or self.knowledge.entities or self.knowledge.triples)

    @property
    def resolved_words(self) -> Words:
        """With the text's language, if that has rules of its own. No other may change a key."""
        language = self.words.language or self.knowledge.language
        return self.words.model_copy(update={"language": language if is_turkic(language) else None})

    @field_validator("workspace", mode="before")
    @classmethod
    def _takes_a_path(cls, workspace: Any) -> Any:
        return str(workspace) if isinstance(workspace, Path | Url) else workspace

    @field_validator("models", "tasks")
    @classmethod
    def _names_suit_folders(cls, models: dict[str, Any]) -> dict[str, Any]:
        for name in models:
            if not re.fullmatch(r"\w[\w-]*", name):
                raise ValueError(f"{name!r} cannot name a model: use letters, digits, _ and -")
            if name in STAGE_VERSIONS or name == "dropped":
                raise ValueError(f"{name!r} names a stage: give the model another name")
        if len({name.casefold() for name in models}) < len(models):
            raise ValueError("two names differ only in case, which some file systems ignore")
        return models

    @field_validator("models")
    @classmethod
    def _inits_stand_above(cls, models: dict[str, Model]) -> dict[str, Model]:
        for number, (name, model) in enumerate([*models.items()]):
            if isinstance(model, KnnLmSettings) and not model.init:
                models[name] = model = _on_the_nearest(name, model, [*models.items()][:number])
            if not isinstance(model, WarmStartSettings) or model.init not in models:
                continue
            if model.init not in [*models][:number]:
                raise ValueError(f"{name} starts from {model.init}, which must stand above it")
            if not isinstance(above := models[model.init], NeuralSettings):
                kind = (
                    "entity vectors" if isinstance(above, EntityVectorsSettings) else "word vectors"
                )
                kind = (
                    "no plain network"
                    if isinstance(above, LanguageModelSettings | KnnLmSettings)
                    else kind
                )
                advice = ". Name them under vectors" * isinstance(model, NeuralLanguageSettings)
                raise ValueError(
                    f"{name} cannot start from {model.init}, which is {kind}"
                    + advice * (kind == "word vectors")
                )
        return models

    def anchored(self, folder: Location) -> "Recipe":
        """This recipe with absolute paths, where relative ones started at `folder`."""
        fields = self.model_dump(exclude_unset=True)
        if used := set(re.findall(_VARIABLE, str(fields))).intersection(os.environ):
            fields["variables"] = self.variables | {name: os.environ[name] for name in sorted(used)}
        fields["workspace"] = absolute_path(self.workspace, folder)
        corpus, knowledge = fields.get("corpus", {}), fields.get("knowledge", {})
        for files in (corpus.get("sources"), *map(knowledge.get, COLUMNS)):
            for entry in files or ():
                entry["path"] = absolute_path(entry["path"], folder)
        for id in self.corpus.exclude[:3] if isinstance(folder, Path) else ():
            if os.path.isfile(str(folder / id)):  # noqa: PTH113
                raise TextmillError(
                    f"corpus.exclude lists ids, and {id} is a file. Name a file of ids under "
                    "corpus.exclude_files."
                )
        if self.knowledge.tagger:
            knowledge["tagger"] = _checkpoint(self.knowledge.tagger, folder)
        lists = [corpus.get(split) for split in ("validation", "test", "exclude_files")]
        lists.append(corpus.get("overlap", {}).get("files"))
        for paths in [
            *lists,
            *fields.get("words", {}).values(),
            *fields.get("evaluation", {}).values(),
        ]:
            if isinstance(paths, list):
                paths[:] = [absolute_path(path, folder) for path in paths]
        if self.tokenizer.pretrained:
            fields["tokenizer"]["pretrained"] = _checkpoint(self.tokenizer.pretrained, folder)
        models = dict(self.models)
        for name, model in self.models.items():
            is_neural = isinstance(model, WarmStartSettings)
            if (init := getattr(model, "init", None)) and not (is_neural and init in models):
                anchor = _checkpoint if is_neural else absolute_path
                models[name] = model.model_copy(update={"init": anchor(init, folder)})
        tasks = {name: self._anchored_task(task, folder) for name, task in self.tasks.items()}
        return Recipe.model_validate(
            fields | {"models": models} | ({"tasks": tasks} if tasks else {})
        )

    def _anchored_task(self, task: Task, folder: Location) -> Task:
        own: dict[str, Any] = {
            split: [absolute_path(path, folder) for path in paths]
            for split in SPLITS
            if isinstance(paths := getattr(task, split), list)
        }
        for key in ("init", "baseline"):
            if (name := getattr(task, key)) not in (None, RANDOM, "auto", "none", *self.models):
                own[key] = _checkpoint(name, folder)
        return task.model_copy(update=own)


def _on_the_nearest(
    name: str, model: KnnLmSettings, above: list[tuple[str, Model]]
) -> KnnLmSettings:
    fit = [
        n
        for n, other in above
        if isinstance(other, NeuralLanguageSettings) and other.method != "kglm"
    ]
    if not fit:
        raise ValueError(f"{name} needs a neural language model. Put one above it, or set init")
    return model.model_copy(update={"init": fit[-1]})


def is_hub_name(name: str) -> bool:
    """Of an anchored recipe, whose folders are all absolute."""
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@\S+)?", name))


def _checkpoint(name: str, folder: Location) -> str:
    """What could be either is a folder if there is one."""
    path = absolute_path(name, folder)
    exists = any(locate(each).exists() for each in (path, path.rpartition("@")[0] or path))
    return name if is_hub_name(name) and not exists else path


def absolute_path(path: str, folder: Location) -> str:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise TextmillError(f"{path}: the environment variable {match[1]} is not set.")
        return os.environ[match[1]]

    expanded = re.sub(_VARIABLE, variable, path)
    place = follow(locate(folder), os.path.expanduser(expanded))  # noqa: PTH111
    return os.path.normpath(place) if isinstance(place, Path) else str(place)

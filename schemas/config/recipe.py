"""The recipe, which holds all settings of a run, and the checks that span its sections."""

import os
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..errors import TextmillError, suggest
from ..methods.adaptation import AdaptSettings
from ..methods.knowledge import (
    BlinkSettings,
    EntityEncoderSettings,
    EntityVectorsSettings,
    TrainedLinkerSettings,
)
from ..methods.language import (
    KglmSettings,
    KnnLmSettings,
    LanguageModelSettings,
    NeuralLanguageSettings,
)
from ..methods.neural import NeuralSettings, WarmStartSettings
from ..methods.registry import Model
from ..methods.retrieval import StaticSettings
from ..methods.vectors import VectorSettings
from ..storage.paths import Location, Url, locate, resolve_relative
from ..workspace.artifacts import STAGE_VERSIONS
from .compute import Compute
from .corpus import Corpus
from .knowledge import KNOWLEDGE_COLUMNS, Knowledge
from .outputs import Output
from .refresh import Refresh
from .search import Search
from .settings import ModelSettings, Ngrams, Settings, StringList, Words, as_list, is_turkic
from .tasks import RANDOM, Task
from .tokens import Tokenizer

_VARIABLE = re.compile(r"\$\{(\w+)\}")


class Evaluation(Settings):
    """Files that word vectors are scored on."""

    similarity: StringList = Field(
        default=[],
        description="Word similarity files, such as WordSim-353, with two words and a rating on "
        "each line.",
    )
    analogies: StringList = Field(
        default=[],
        description="Word analogy files, such as the Google analogies, with four words on each "
        "line.",
    )


class Recipe(Settings):
    """A corpus, and the models to make from it."""

    workspace: str = Field(
        min_length=1,
        description="The folder, or the s3:// or gs:// URL, that holds everything the run writes.",
    )
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**63,
        description="The random seed for the order of the data, the masks and the initial weights.",
    )
    corpus: Corpus = Corpus.model_construct(sources=[])
    knowledge: Knowledge = Knowledge()
    words: Words = Words()
    ngrams: Ngrams = Ngrams()
    tokenizer: Tokenizer = Tokenizer()
    models: dict[str, Model] = Field(default={}, description="The models to train, by name.")
    tasks: dict[str, Task] = Field(
        default={},
        description="The labelled tasks that models are fine-tuned and scored on, by name.",
    )
    search: dict[str, Search] = Field(
        default={},
        exclude_if=lambda searches: not searches,
        description="The values to try for a model's or a task's keys, by its name.",
    )
    outputs: dict[str, Output] = Field(
        default={},
        exclude_if=lambda outputs: not outputs,
        description="Files with a model's results for every document of the corpus, by name.",
    )
    evaluation: Evaluation = Evaluation()
    refresh: Refresh = Refresh()
    tracking: list[Literal["tensorboard", "mlflow", "wandb"]] = Field(
        default=["tensorboard"],
        description="The experiment trackers that losses are logged to: any of `tensorboard`, "
        "`mlflow` and `wandb`.",
    )
    compute: Compute = Compute()
    code: str | None = Field(
        default=None,
        exclude_if=lambda folder: folder is None,
        description="The folder of the modules that the recipe names as `module:name`, if they are "
        "not installed. If unset, it is the recipe's own folder.",
    )
    variables: dict[str, str] = Field(
        default={},
        description="textmill fills this in with the value of each `${VARIABLE}` in a path, so "
        "that it can keep those values out of the report and the models.",
    )

    @property
    def has_data(self) -> bool:
        """Whether there is a corpus or a knowledge base to pretrain on."""
        return bool(self.corpus.sources or self.knowledge.entities or self.knowledge.triples)

    @property
    def language(self) -> str:
        return self.words.language or self.knowledge.language

    @property
    def resolved_words(self) -> Words:
        """`words`, with `language` set only if that has casing rules of its own.

        Any other language gives the same words, and so must not change a stage's key.
        """
        language = self.language if is_turkic(self.language) else None
        return self.words.model_copy(update={"language": language})

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_corpus(cls, fields: object) -> object:
        """A recipe with a knowledge base or tasks needs no corpus, and may leave the key empty."""
        if not isinstance(fields, dict) or fields.get("corpus"):
            return fields
        if not (fields.get("knowledge") or fields.get("tasks")):
            return fields
        return {key: value for key, value in fields.items() if key != "corpus"}

    @model_validator(mode="before")
    @classmethod
    def _take_corpus_from_tasks(cls, fields: object) -> object:
        """Without sources, the models learn from the documents that the tasks search."""
        if not isinstance(fields, dict) or not fields.get("models"):
            return fields
        corpus = fields.get("corpus") or {}
        if not isinstance(corpus, dict) or corpus.get("sources"):
            return fields
        tasks = fields.get("tasks")
        files = [
            file
            for task in (tasks.values() if isinstance(tasks, dict) else ())
            if isinstance(task, dict) and task.get("kind") == "retrieval"
            for file in as_list(task.get("corpus") or [])
        ]
        if not files:
            return fields
        return fields | {"corpus": {"text_field": "*"} | corpus | {"sources": files}}

    @model_validator(mode="after")
    def _check_model_references(self) -> Self:
        has_only_tasks = bool(self.tasks) and not self.models
        if not (self.has_data or has_only_tasks):
            raise ValueError("corpus: this key is required.")
        reranker = self.knowledge.reranker
        self._require_model("knowledge.rerank", reranker, BlinkSettings, "blink model")
        for name, model in self.models.items():
            key = f"models.{name}.vectors"
            if isinstance(model, EntityEncoderSettings | KglmSettings):
                self._require_model(key, model.vectors, EntityVectorsSettings, "entity vectors")
            elif isinstance(model, NeuralLanguageSettings | AdaptSettings):
                self._require_model(key, model.vectors, VectorSettings, "word vectors")
        return self

    def _require_model(
        self, key: str, name: str | None, family: type[ModelSettings], family_name: str
    ) -> None:
        """Raises if `key` is set to a name that is not one of the recipe's models of a family."""
        candidates = [other for other, model in self.models.items() if isinstance(model, family)]
        if name and name not in candidates:
            advice = suggest(name, candidates)
            raise ValueError(f"{key}: the recipe has no {family_name} {name!r}. {advice}")

    @model_validator(mode="after")
    def _check_task_references(self) -> Self:
        for name, task in self.tasks.items():
            for model in task.models or ():
                if model not in self.models:
                    advice = suggest(model, self.models)
                    raise ValueError(f"tasks.{name}.models: there is no {model!r}. {advice}")
            if name in self.models:
                raise ValueError(f"{name!r} names both a model and a task. Rename one.")
        gate = self.refresh.gate
        if gate and gate not in self.tasks:
            advice = suggest(gate, self.tasks)
            raise ValueError(f"refresh.gate: there is no task {gate!r}. {advice}")
        if gate and not self.tasks[gate].has_dev:
            raise ValueError(f"refresh.gate: the task {gate} has no dev to judge on. Give it one.")
        return self

    @model_validator(mode="after")
    def _check_searches(self) -> Self:
        searchable = self.models | self.tasks
        for name, search in self.search.items():
            if name not in searchable:
                advice = suggest(name, searchable)
                raise ValueError(f"search: there is no model or task {name!r}. {advice}")
            tasks = [name] if name in self.tasks else list(self.tasks)
            if len(tasks) == 1 or search.task:
                judge = self.tasks.get(search.task or tasks[0])
                if judge and not judge.has_dev:
                    raise ValueError(
                        f"search.{name}: its task has no dev to judge on. Give it one."
                    )
            if search.task and search.task not in tasks:
                advice = suggest(search.task, tasks)
                raise ValueError(f"search.{name}.task: {search.task!r} cannot judge it. {advice}")
            try:
                search.check(searchable[name], self.seed)
            except ValueError as error:
                raise ValueError(f"search.{name}.values: {error}") from None
        return self

    @field_validator("workspace", mode="before")
    @classmethod
    def _path_to_string(cls, workspace: object) -> object:
        return str(workspace) if isinstance(workspace, Path | Url) else workspace

    @field_validator("models", "tasks", "outputs")
    @classmethod
    def _check_names(cls, models: dict[str, ModelSettings]) -> dict[str, ModelSettings]:
        """Each name becomes that of a folder, and is used in commands beside the stages' names."""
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
    def _resolve_inits(cls, models: dict[str, ModelSettings]) -> dict[str, ModelSettings]:
        """Gives a kNN-LM its default `init`, and checks each `init` that names another model."""
        earlier: dict[str, ModelSettings] = {}
        for name, model in models.items():
            if isinstance(model, KnnLmSettings) and not model.init:
                model = model.model_copy(update={"init": _last_language_model(name, earlier)})
            if isinstance(model, WarmStartSettings) and model.init in models:
                _check_init(name, model, earlier)
            earlier[name] = model
        return earlier

    def with_absolute_paths(self, folder: Location) -> "Recipe":
        """Returns a copy with variables expanded, and relative paths resolved from `folder`."""
        fields = self.model_dump(exclude_unset=True)
        variables = sorted(set(_VARIABLE.findall(str(fields))).intersection(os.environ))
        if variables:
            fields["variables"] = self.variables | {name: os.environ[name] for name in variables}
        _make_paths_absolute(fields, folder)
        self._refuse_file_under_exclude(folder)
        if self.knowledge.tagger:
            fields["knowledge"]["tagger"] = _checkpoint_path(self.knowledge.tagger, folder)
        if self.tokenizer.pretrained:
            fields["tokenizer"]["pretrained"] = _checkpoint_path(self.tokenizer.pretrained, folder)
        fields["models"] = {
            name: self._absolute_model(model, folder) for name, model in self.models.items()
        }
        if self.tasks:
            fields["tasks"] = {
                name: self._absolute_task(task, folder) for name, task in self.tasks.items()
            }
        for output in fields.get("outputs", {}).values():
            output["path"] = absolute_path(output["path"], folder)
            if not self.may_name_a_model(output["model"]):
                output["model"] = _checkpoint_path(output["model"], folder)
        return Recipe.model_validate(fields)

    def may_name_a_model(self, name: str) -> bool:
        """A fine-tuned model's name is that of its task, or starts with it."""
        is_of_task = any(name == task or name.startswith(f"{task}-") for task in self.tasks)
        return name in self.models or (is_of_task and "/" not in name)

    def _refuse_file_under_exclude(self, folder: Location) -> None:
        if isinstance(folder, Url):
            return
        for id in self.corpus.exclude[:3]:
            if os.path.isfile(folder / id):  # noqa: PTH113 - an id may be too long for a path
                raise TextmillError(
                    f"corpus.exclude lists ids, and {id} is a file. Name a file of ids under "
                    "corpus.exclude_files."
                )

    def _absolute_model(self, model: ModelSettings, folder: Location) -> ModelSettings:
        init = getattr(model, "init", None)
        if not init:
            return model
        if not isinstance(model, WarmStartSettings):  # word vectors start only from a path
            return model.model_copy(update={"init": absolute_path(init, folder)})
        if init in self.models:
            return model
        return model.model_copy(update={"init": _checkpoint_path(init, folder)})

    def _absolute_task(self, task: Task, folder: Location) -> Task:
        update: dict[str, str | list[str]] = {}
        for key in task.file_keys:
            paths = getattr(task, key)
            if paths and isinstance(paths, list):
                update[key] = [absolute_path(path, folder) for path in paths]
        for key, name in (("init", task.init), ("baseline", task.baseline)):
            if name and name not in (RANDOM, "auto", "none", *self.models):
                update[key] = _checkpoint_path(name, folder)
        return task.model_copy(update=update)


def _last_language_model(name: str, earlier: dict[str, ModelSettings]) -> str:
    for other, model in reversed(earlier.items()):
        if isinstance(model, NeuralLanguageSettings) and model.method_name != "kglm":
            return other
    raise ValueError(f"{name} needs a neural language model. Put one above it, or set init")


def _check_init(name: str, model: WarmStartSettings, earlier: dict[str, ModelSettings]) -> None:
    if model.init not in earlier:
        raise ValueError(f"{name} starts from {model.init}, which must stand above it")
    init = earlier[model.init]
    if isinstance(init, NeuralSettings) and not isinstance(init, StaticSettings):
        return
    if isinstance(init, LanguageModelSettings | KnnLmSettings | StaticSettings):
        reason = "no plain network"
    elif isinstance(init, EntityVectorsSettings):
        reason = "entity vectors"
    elif isinstance(init, TrainedLinkerSettings):
        reason = "a linker"
    elif isinstance(model, NeuralLanguageSettings):
        reason = "word vectors. Name them under vectors"
    else:
        reason = "word vectors"
    raise ValueError(f"{name} cannot start from {model.init}, which is {reason}")


def _make_paths_absolute(fields: dict[str, Any], folder: Location) -> None:
    """Changes the folders and the data files of a dumped recipe in place."""
    fields["workspace"] = absolute_path(fields["workspace"], folder)
    if fields.get("code"):
        fields["code"] = absolute_path(fields["code"], folder)
    corpus = fields.get("corpus", {})
    knowledge = fields.get("knowledge", {})
    tables = [table for key in KNOWLEDGE_COLUMNS for table in knowledge.get(key, [])]
    for entry in corpus.get("sources", []) + tables:
        entry["path"] = absolute_path(entry["path"], folder)
    # Each of these that is a list is a list of paths.
    values = [
        corpus.get("validation"),
        corpus.get("test"),
        corpus.get("exclude_files"),
        corpus.get("overlap", {}).get("files"),
        *fields.get("words", {}).values(),
        *fields.get("evaluation", {}).values(),
    ]
    for paths in values:
        if isinstance(paths, list):
            paths[:] = [absolute_path(path, folder) for path in paths]


def is_hub_name(name: str) -> bool:
    """Tells a hub name from a folder in a loaded recipe, where every folder is an absolute path."""
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@\S+)?", name))


def _checkpoint_path(name: str, folder: Location) -> str:
    """Keeps a hub name, and makes a path absolute. An existing folder wins over a hub name."""
    path = absolute_path(name, folder)
    without_version = path.rpartition("@")[0] or path
    exists = locate(path).exists() or locate(without_version).exists()
    return name if is_hub_name(name) and not exists else path


def absolute_path(path: str, folder: Location) -> str:
    """Expands `${VARIABLE}` and `~`, and resolves a relative path from `folder`."""

    def value_of(variable: re.Match[str]) -> str:
        name = variable[1]
        if name not in os.environ:
            raise TextmillError(f"{path}: the environment variable {name} is not set.")
        return os.environ[name]

    expanded = os.path.expanduser(_VARIABLE.sub(value_of, path))  # noqa: PTH111
    location = resolve_relative(locate(folder), expanded)
    return os.path.normpath(location) if isinstance(location, Path) else str(location)

"""Builds the recipes that `textmill train` and `textmill finetune` stand for."""

import re
from collections.abc import Mapping
from pathlib import Path

import xxhash

from ...schemas.config.corpus import Corpus
from ...schemas.config.knowledge import Knowledge
from ...schemas.config.loading import dump_recipe, load_recipe
from ...schemas.config.recipe import Recipe
from ...schemas.config.settings import Words
from ...schemas.errors import TextmillError, suggest
from ...schemas.methods.registry import unknown_method
from ...schemas.plugins import is_reference
from ...schemas.storage.atomic import write_text
from ...schemas.workspace.workspace import Workspace
from ...trainers.methods import METHODS
from ...trainers.tasks.kinds import TASK_KINDS
from ..api import run
from ..engine.runner import Result
from ..report.redaction import paths_in

_HEADER = "# Saved by `textmill train`, which will write over it"
# A key without a prefix belongs to the first of these sections that has it, or else to the model.
_SECTIONS = {"": Recipe, "words.": Words, "corpus.": Corpus, "knowledge.": Knowledge}
# In `textmill finetune` these keys are the recipe's, and all others are the task's.
_RECIPE_KEYS = ("seed=", "compute.", "tracking=", "knowledge.", "corpus.")


def train_one(method: str, arguments: list[str], workspace: str, force: bool = False) -> Result:
    """Trains one model, and saves its recipe in the workspace."""
    recipe = one_model_recipe(method, arguments, workspace)
    path = Workspace(recipe.workspace).recipe
    if str(path) in paths_in(recipe):
        raise TextmillError(f"{path} is a source, and would be written over. Move it.")
    if path.exists() and not (force or _is_unedited(path.read_bytes())):
        raise TextmillError(f"{path} would be written over. Move it, or pass --force.")
    result = run(recipe, local=True, force=force)
    text = dump_recipe(recipe)
    write_text(path, _header(text.encode()) + text)
    return result


def _header(text: bytes) -> str:
    return f"{_HEADER} unless it is edited ({xxhash.xxh32_hexdigest(text)}).\n"


def _is_unedited(saved_recipe: bytes) -> bool:
    """A recipe whose header has no checksum counts as unedited."""
    header, _, text = saved_recipe.partition(b"\n")
    return header + b"\n" in (_header(text).encode(), f"{_HEADER}.\n".encode())


def one_model_recipe(method: str, arguments: list[str], workspace: str) -> Recipe:
    """`arguments` are files and KEY=VALUE settings, in any order."""
    if method not in METHODS and not is_reference(method):
        message = unknown_method(method, METHODS)
        raise TextmillError(message[0].upper() + message[1:])
    name = _default_name(method)
    files: list[str] = []
    overrides: list[str] = []
    for argument in arguments:
        setting = re.match(r"(\w+)[\w.-]*=", argument)
        if setting and not Path(argument).exists():
            overrides.append(_prefix_for(setting[1], name) + argument)
        else:
            files.append(argument)
    if not files:
        raise TextmillError("Name at least one file, folder or glob to train on.")

    if method != "transe":
        inputs = {"corpus": {"sources": files}}
    elif any(override.startswith("knowledge.triples=") for override in overrides):
        raise TextmillError("The files of transe are its triples. List them all without triples=.")
    else:
        inputs = {"knowledge": {"triples": files}}
    fields = {"workspace": workspace, **inputs, "models": {name: {"method": method}}}
    return load_recipe(fields, overrides)


def _default_name(method: str) -> str:
    """A model is named after its method or kind, which for `module:name` is the name."""
    return method.rpartition(":")[2]


def _prefix_for(key: str, model: str) -> str:
    if key == "steps":  # the number of training steps is meant, and not `corpus.steps`
        return f"models.{model}."
    for prefix, section in _SECTIONS.items():
        if key in section.model_fields:
            return prefix
    return f"models.{model}."


def one_task_recipe(
    model: str,
    kind: str,
    name: str | None,
    splits: Mapping[str, list[str] | None],
    settings: list[str],
    workspace: str,
) -> Recipe:
    """`splits` has each split's files. In their place, dev and test may have a fraction."""
    if kind not in TASK_KINDS and not is_reference(kind):
        raise TextmillError(f"There is no task {kind!r}. {suggest(kind, TASK_KINDS)}")
    name = name or _default_name(kind)
    task: dict[str, object] = {"kind": kind, "init": model, "seeds": 1}
    for split, paths in splits.items():
        if not paths:
            continue
        is_fraction = split != "train" and len(paths) == 1 and re.fullmatch(r"0?\.\d+", paths[0])
        task[split] = float(paths[0]) if is_fraction else paths

    overrides = []
    for setting in settings:
        if "=" not in setting:
            raise TextmillError(
                f"{setting!r} is not KEY=VALUE. Each file needs its own --train, --dev or --test."
            )
        overrides.append(setting if setting.startswith(_RECIPE_KEYS) else f"tasks.{name}.{setting}")
    return load_recipe({"workspace": workspace, "tasks": {name: task}}, overrides)

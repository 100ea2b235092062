"""The recipes that `textmill train` and `textmill finetune` stand for."""

import re
from pathlib import Path
from typing import Any

import xxhash

from ...schemas.config.corpus import Corpus
from ...schemas.config.knowledge import Knowledge
from ...schemas.config.loading import dump_recipe, load_recipe
from ...schemas.config.recipe import Recipe
from ...schemas.config.settings import Words
from ...schemas.errors import TextmillError, suggest
from ...schemas.methods.registry import unknown_method
from ...schemas.storage.atomic import write_text
from ...schemas.workspace.workspace import Workspace
from ...trainers.methods import METHODS
from ...trainers.tasks.kinds import TASK_KINDS
from ..api import run
from ..engine.runner import Result
from ..report.redaction import paths_in

_HEADER = "# Saved by `textmill train`, which will write over it"


def train_one(method: str, arguments: list[str], workspace: str, force: bool = False) -> Result:
    recipe = one_model_recipe(method, arguments, workspace)
    saved = Workspace(recipe.workspace).recipe
    if str(saved) in paths_in(recipe):
        raise TextmillError(f"{saved} is a source, and would be written over. Move it.")
    if saved.exists() and not (force or _is_as_saved(saved.read_bytes())):
        raise TextmillError(f"{saved} would be written over. Move it, or pass --force.")
    result = run(recipe, local=True, force=force)
    text = dump_recipe(recipe)
    write_text(saved, _header(text.encode()) + text)
    return result


def _header(text: bytes) -> str:
    return f"{_HEADER} unless it is edited ({xxhash.xxh32_hexdigest(text)}).\n"


def _is_as_saved(data: bytes) -> bool:
    """One with no checksum in its first line counts as unedited."""
    header, _, text = data.partition(b"\n")
    return header + b"\n" in (_header(text).encode(), f"{_HEADER}.\n".encode())


def one_model_recipe(method: str, arguments: list[str], workspace: str) -> Recipe:
    """Bare keys are the model's, but for those of the recipe, its corpus, words and knowledge."""
    if method not in METHODS:
        raise TextmillError((why := unknown_method(method, METHODS))[0].upper() + why[1:])
    files, overrides = [], []
    for argument in arguments:
        setting = re.match(r"(\w+)[\w.-]*=", argument)
        if not setting or Path(argument).exists():
            files.append(argument)
        elif setting[1] in Recipe.model_fields:
            overrides.append(argument)
        elif setting[1] in Words.model_fields:
            overrides.append(f"words.{argument}")
        elif setting[1] in Corpus.model_fields:
            overrides.append(f"corpus.{argument}")
        elif setting[1] in Knowledge.model_fields:
            overrides.append(f"knowledge.{argument}")
        else:
            overrides.append(f"models.{method}.{argument}")
    if not files:
        raise TextmillError("Name at least one file, folder or glob to train on.")
    if method == "transe" and any(each.startswith("knowledge.triples=") for each in overrides):
        raise TextmillError("The files of transe are its triples. List them all without triples=.")
    models = {method: {"method": method}}
    read = (
        {"knowledge": {"triples": files}} if method == "transe" else {"corpus": {"sources": files}}
    )
    fields = {"workspace": workspace, **read, "models": models}
    return load_recipe(fields, overrides)


def one_task_recipe(
    model: str, kind: str, name: str, files: dict[str, Any], settings: list[str], workspace: str
) -> Recipe:
    """Bare keys are the task's, but for those of the recipe."""
    if kind not in TASK_KINDS:
        raise TextmillError(f"There is no task {kind!r}. {suggest(kind, TASK_KINDS)}")
    task = {"kind": kind, "init": model, "seeds": 1}
    for split, paths in ((split, paths) for split, paths in files.items() if paths):
        is_share = split != "train" and len(paths) == 1 and re.fullmatch(r"0?\.\d+", paths[0])
        task[split] = float(paths[0]) if is_share else paths
    if stray := [setting for setting in settings if "=" not in setting]:
        raise TextmillError(
            f"{stray[0]!r} is no KEY=VALUE. Each file needs its own --train, --dev or --test."
        )
    shared = ("seed=", "compute.", "tracking=")
    overrides = [own if own.startswith(shared) else f"tasks.{name}.{own}" for own in settings]
    return load_recipe({"workspace": workspace, "tasks": {name: task}}, overrides)

"""From YAML and KEY=VALUE overrides to a recipe, with errors that a person can act on."""

import copy
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ..errors import TextmillError, suggest
from ..methods.registry import unknown_method
from ..plugins import CodeSnapshot, is_reference
from ..storage.paths import Location, Url, locate
from .limits import RECIPE_BYTES, exceeded_limits
from .recipe import Recipe, absolute_path
from .recipe_yaml import DEEPEST, OverLimit, parse_override, parse_recipe, without_paste_marks
from .tasks import COLUMNS

RecipeLike = Recipe | Mapping[str, Any] | str | Location
MOST_PROBLEMS = 20  # that one error names


def load_recipe(given: RecipeLike, overrides: Sequence[str] = ()) -> Recipe:
    """A checked recipe with absolute paths. A file's paths start at its folder, others' here."""
    origin, folder = "recipe", locate(Path())
    if isinstance(given, Recipe):
        fields = recipe_fields(given)
    elif isinstance(given, Mapping):
        fields = copy.deepcopy(dict(given))
    else:
        path = locate(given)
        origin, folder, fields = str(given), path.parent, _read(path)
    for override in overrides:
        _apply(override, fields)
    _install_code(fields, folder)
    try:
        recipe = Recipe.model_validate(fields).anchored(folder)
    except ValidationError as error:
        lines = (f"{origin}: {_describe(problem)}" for problem in error.errors()[:MOST_PROBLEMS])
        raise TextmillError("\n".join(lines)) from None
    if problems := exceeded_limits(recipe):
        raise TextmillError("\n".join(f"{origin}: {problem}" for problem in problems))
    return recipe


def _install_code(fields: dict[str, Any], folder: Location) -> None:
    """Takes a snapshot of the user's modules, and notes their folder in the recipe."""
    modules = {reference.partition(":")[0] for reference in _references_in(fields)}
    if not modules:
        return
    fields["code"] = absolute_path(str(fields.get("code") or folder), folder)
    code = locate(fields["code"])
    if isinstance(code, Url) or code.is_dir():  # else this machine may have been sent a snapshot
        CodeSnapshot.read(code, modules).install()


def _references_in(value: Any, key: str = "") -> Iterator[str]:
    """Of fields that are not validated yet, since that needs the modules."""
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _references_in(inner, inner_key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _references_in(item, key)
    elif key in ("steps", "step", "format", "method", "kind") and is_reference(value):
        yield value


def recipe_fields(recipe: Recipe) -> dict[str, Any]:
    """The keys that were set, as plain data that loads to the same recipe."""
    fields = recipe.model_dump(mode="json", exclude_unset=True)
    for name, model in recipe.models.items():
        fields["models"][name]["method"] = model.method
    for name, task in recipe.tasks.items():
        fields["tasks"][name]["kind"] = task.kind
    return fields


def dump_recipe(recipe: Recipe) -> str:
    """YAML to publish. Ray's environment and Beam's options may hold secrets, so they stay out."""
    fields = resolved_fields(recipe)
    del fields["compute"]["runtime_env"], fields["compute"]["beam"]
    return yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)


def resolved_fields(recipe: Recipe) -> dict[str, Any]:
    """With every default filled in."""
    fields = recipe.model_dump(mode="json")
    if recipe.corpus.sources:  # each inherits from the corpus whatever it does not set itself
        fields["corpus"]["sources"] = recipe_fields(recipe)["corpus"]["sources"]
    else:
        del fields["corpus"]
    for name, model in recipe.models.items():
        fields["models"][name] = {"method": model.method} | fields["models"][name]
    return fields


def _read(path: Location) -> dict[str, Any]:
    try:
        if path.stat().st_size > RECIPE_BYTES:
            raise TextmillError(
                f"{path} is larger than the limit of {RECIPE_BYTES >> 20} MB for a recipe. Name "
                "many files by a folder or a glob, and many ids under corpus.exclude_files."
            )
        fields = parse_recipe(without_paste_marks(path.read_bytes()))
    except OSError as error:
        raise TextmillError(f"{path}: cannot read the recipe: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        verdict = "" if isinstance(error, OverLimit) else "not valid YAML: "
        has_a_tab = "character '\\t'" in str(error.problem)
        problem = "it has a tab. Use spaces" if has_a_tab else error.problem
        raise TextmillError(f"{path}, line {line}: {verdict}{problem}.") from None
    except yaml.YAMLError:
        raise TextmillError(f"{path}: the recipe is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise TextmillError(f"{path}: a value looks like a date, but {error}. Quote it.") from None
    if not isinstance(fields, dict):
        raise TextmillError(f"{path}: a recipe needs the keys workspace, corpus and models.")
    return fields


def _apply(override: str, fields: dict[str, Any]) -> None:
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise TextmillError(f"{override!r} is no setting. Write KEY=VALUE, such as seed=1.")
    *parents, last = key.split(".")
    if len(parents) >= DEEPEST:
        raise TextmillError(f"{key[:40]}... has more than the limit of {DEEPEST} levels.")
    for parent in parents:
        inner = fields.get(parent) or {}
        if not isinstance(inner, dict):
            raise TextmillError(f"{override!r}: {parent} has no keys of its own. Set it whole.")
        # A copy, since a YAML anchor may share this mapping with another model.
        fields[parent] = fields = dict(inner)
    try:
        fields[last] = parse_override(text, [*parents, last])
    except OverLimit as error:
        raise TextmillError(f"The value of {key}: {error.problem}.") from None


def _describe(problem: Any) -> str:
    place = [str(part) for part in problem["loc"]]
    if place[:1] in (["models"], ["tasks"]) and len(place) > 2:
        del place[2]  # pydantic puts the method's name here
    given = reprlib.repr(problem["input"])
    match problem["type"]:
        case "missing":
            text = "this key is required."
        case "union_tag_not_found" if place[0] == "tasks":
            text = f"a task needs a kind: {', '.join(COLUMNS)}."
        case "union_tag_invalid" if place[0] == "tasks":
            text = (
                f"unknown kind {problem['ctx']['tag']!r}. {suggest(problem['ctx']['tag'], COLUMNS)}"
            )
        case "union_tag_not_found":
            text = "a model needs a method, such as {method: glove}. See `textmill methods`."
        case "union_tag_invalid":
            method, known = problem["ctx"]["tag"], problem["ctx"]["expected_tags"]
            text = unknown_method(method, yaml.safe_load(f"[{known}]"))
        case "value_error":
            text = str(problem["ctx"]["error"])
        case "model_type" | "dict_type" | "model_attributes_type":
            text = f"expected keys and values, not {given}."
        case _:
            text = f"{problem['msg'].removeprefix('Input ')}, not {given}."
    return f"{'.'.join(place)}: {text}" if place else text

"""Loads a recipe from YAML and KEY=VALUE overrides, with errors that a person can act on."""

import copy
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import ValidationError

from ..errors import TextmillError, suggest
from ..methods.registry import unknown_method
from ..plugins import CodeSnapshot, is_reference, module_of
from ..storage.paths import Location, locate
from .labels import TASK_COLUMNS
from .limits import MAX_RECIPE_BYTES, exceeded_limits
from .recipe import Recipe, absolute_path
from .recipe_yaml import MAX_DEPTH, YamlLimitError, decode_recipe, parse_override, parse_recipe
from .settings import as_list

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

RecipeLike = Recipe | Mapping[str, Any] | str | Location
MAX_REPORTED_PROBLEMS = 20


def load_recipe(source: RecipeLike, overrides: Sequence[str] = ()) -> Recipe:
    """Returns a validated recipe whose paths are all absolute.

    Relative paths start at the recipe's folder if it is a file, and otherwise at the working
    directory.
    """
    label = "recipe"  # what errors call it
    folder = locate(Path())
    if isinstance(source, Recipe):
        fields = recipe_fields(source)
    elif isinstance(source, Mapping):
        fields = copy.deepcopy(dict(source))
    else:
        path = locate(source)
        label = str(source)
        folder = path.parent
        fields = _read_recipe(path)
    for override in overrides:
        _apply_override(override, fields)
    _install_code(fields, folder)
    try:
        recipe = Recipe.model_validate(fields).with_absolute_paths(folder)
    except ValidationError as error:
        problems = map(_describe_problem, error.errors()[:MAX_REPORTED_PROBLEMS])
        raise TextmillError("\n".join(f"{label}: {problem}" for problem in problems)) from None
    if problems := exceeded_limits(recipe):
        raise TextmillError("\n".join(f"{label}: {problem}" for problem in problems))
    return recipe


def _install_code(fields: dict[str, Any], folder: Location) -> None:
    """Takes a snapshot of the user's modules, and records their folder in the recipe."""
    modules = {module_of(reference) for reference in _references_in(fields)}
    if not modules:
        return
    fields["code"] = str(fields.get("code") or folder)
    code_folder = locate(absolute_path(fields["code"], folder))
    snapshot = CodeSnapshot.read(code_folder, modules)
    # A worker is sent the snapshot. It may have a folder of the same name, without the modules.
    was_sent = not snapshot.modules and CodeSnapshot.installed().came_from(code_folder)
    if not was_sent:
        snapshot.install()


def _references_in(fields: dict[str, Any]) -> list[str]:
    """Searches fields that are not validated yet, since validation needs the modules."""
    corpus = fields.get("corpus")
    names = [_value_of(corpus, "format")]
    names += [_value_of(source, "format") for source in as_list(_value_of(corpus, "sources"))]
    for step in as_list(_value_of(corpus, "steps")):
        names.append(step if isinstance(step, str) else _value_of(step, "step"))
    for section, key in (("models", "method"), ("tasks", "kind")):
        entries = fields.get(section)
        if isinstance(entries, dict):
            names += [_value_of(entry, key) for entry in entries.values()]
    return [str(name) for name in names if is_reference(name)]


def _value_of(section: object, key: str) -> object:
    """A section may be a mapping, settings that were built in Python, or a mistake."""
    return section.get(key) if isinstance(section, dict) else getattr(section, key, None)


def recipe_fields(recipe: Recipe) -> dict[str, Any]:
    """Returns the keys that were set, as plain data that loads to the same recipe."""
    fields = recipe.model_dump(mode="json", exclude_unset=True)
    for name, model in recipe.models.items():
        fields["models"][name]["method"] = model.method
    for name, task in recipe.tasks.items():
        fields["tasks"][name]["kind"] = task.kind
    return fields


def dump_recipe(recipe: Recipe) -> str:
    """Returns YAML without Ray's environment and Beam's options, which may hold secrets."""
    fields = resolved_fields(recipe)
    del fields["compute"]["runtime_env"], fields["compute"]["beam"]
    return yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)


def resolved_fields(recipe: Recipe) -> dict[str, Any]:
    """Returns the recipe as plain data, with every default filled in."""
    fields = recipe.model_dump(mode="json")
    if recipe.corpus.sources:  # each inherits from the corpus whatever it does not set itself
        fields["corpus"]["sources"] = recipe_fields(recipe)["corpus"]["sources"]
    else:
        del fields["corpus"]
    for name, model in recipe.models.items():
        fields["models"][name] = {"method": model.method} | fields["models"][name]
    return fields


def _read_recipe(path: Location) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise TextmillError(
                f"{path} is larger than the limit of {MAX_RECIPE_BYTES >> 20} MB for a recipe. "
                "Name "
                "many files by a folder or a glob, and many ids under corpus.exclude_files."
            )
        fields = parse_recipe(decode_recipe(path.read_bytes()))
    except OSError as error:
        raise TextmillError(f"{path}: cannot read the recipe: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        raise TextmillError(f"{path}, {_describe_yaml_error(error)}.") from None
    except yaml.YAMLError:
        raise TextmillError(f"{path}: the recipe is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise TextmillError(f"{path}: a value looks like a date, but {error}. Quote it.") from None
    if not isinstance(fields, dict):
        raise TextmillError(f"{path}: a recipe needs the keys workspace, corpus and models.")
    return fields


def _describe_yaml_error(error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if isinstance(error, YamlLimitError):
        return f"line {line}: {error.problem}"
    has_a_tab = "character '\\t'" in str(error.problem)
    problem = "it has a tab. Use spaces" if has_a_tab else error.problem
    return f"line {line}: not valid YAML: {problem}"


def _apply_override(override: str, fields: dict[str, Any]) -> None:
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise TextmillError(f"{override!r} is no setting. Write KEY=VALUE, such as seed=1.")
    *parents, last = key.split(".")
    if len(parents) >= MAX_DEPTH:
        raise TextmillError(f"{key[:40]}... has more than the limit of {MAX_DEPTH} levels.")
    section = fields
    for parent in parents:
        child = section.get(parent) or {}
        if not isinstance(child, dict):
            raise TextmillError(f"{override!r}: {parent} has no keys of its own. Set it whole.")
        # It is copied, since a YAML anchor may share this mapping with another model.
        section[parent] = dict(child)
        section = section[parent]
    try:
        section[last] = parse_override(text, [*parents, last])
    except YamlLimitError as error:
        raise TextmillError(f"The value of {key}: {error.problem}.") from None


def _describe_problem(problem: "ErrorDetails") -> str:
    keys = [str(key) for key in problem["loc"]]
    section = keys[0] if keys else ""
    if section in ("models", "tasks") and len(keys) > 2:
        del keys[2]  # pydantic puts the method's name here
    value = reprlib.repr(problem["input"])
    context = problem.get("ctx", {})
    match problem["type"]:
        case "missing":
            text = "this key is required."
        case "union_tag_not_found" if section == "tasks":
            text = f"a task needs a kind: {', '.join(TASK_COLUMNS)}."
        case "union_tag_invalid" if section == "tasks":
            text = f"unknown kind {context['tag']!r}. {suggest(context['tag'], TASK_COLUMNS)}"
        case "union_tag_not_found":
            text = "a model needs a method, such as {method: glove}. See `textmill methods`."
        case "union_tag_invalid":
            methods = yaml.safe_load(f"[{context['expected_tags']}]")
            text = unknown_method(context["tag"], methods)
        case "value_error":
            text = str(context["error"])
        case "model_type" | "dict_type" | "model_attributes_type":
            text = f"expected keys and values, not {value}."
        case _:
            text = f"{problem['msg'].removeprefix('Input ')}, not {value}."
    return f"{'.'.join(keys)}: {text}" if keys else text

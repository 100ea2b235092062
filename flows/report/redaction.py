"""Keeps local paths and the values of ${VARIABLES} out of the report and the models' folders."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import yaml

from ...schemas.config.loading import resolved_fields
from ...schemas.config.recipe import Recipe
from ...schemas.storage.paths import is_url

# These keys hold no paths, though their values may look like some.
_KEYS_WITHOUT_PATHS = ("exclude", "where", "split", "compute", "variables", "steps")
_ANY_FOLDER = re.compile(r"(?<![^\s\"'(])/(?:[^\s/]+/)+")


def paths_in(recipe: Recipe) -> list[str]:
    """Lists the workspace, and each file, folder or glob that the recipe names."""

    def strings(value: object) -> Iterator[str]:
        if isinstance(value, dict):
            value = [inner for key, inner in value.items() if key not in _KEYS_WITHOUT_PATHS]
        if isinstance(value, list):
            yield from (string for item in value for string in strings(item))
        elif isinstance(value, str):
            yield value

    return sorted(set(filter(_is_path, strings(recipe.model_dump(mode="json")))))


class Redactor:
    """Shortens paths, and writes `${NAME}` where a variable's value is left in them.

    Of a path that the recipe names, only the last name and what follows it are kept.
    """

    def __init__(self, paths: Iterable[str], variables: Mapping[str, str]):
        # Each path is taken up to its first wildcard or its query string.
        prefixes = {re.split(r"/[^/]*[*\[]|\?", path)[0] for path in paths}
        folders = {prefix.rpartition("/")[0] + "/" for prefix in prefixes} - {"/"}
        self._known_paths = re.compile(rf"(?:{_any_of(folders)})([^\s?]*)(\?\w+=\S*)?")

        # An absolute path's components can appear only as whole names. Any other value may
        # also be a part of a name.
        whole: dict[str, str] = {}
        partial: dict[str, str] = {}
        for name, value in variables.items():
            pieces = dict.fromkeys(filter(None, value.split("/")), f"${{{name}}}")
            if _is_path(value):
                whole |= pieces
            else:
                partial |= pieces
        self._placeholders = whole | partial
        self._variable_values = re.compile(
            rf"(?<![^/])(?:{_any_of(whole)})(?![^/:,])|{_any_of(partial)}"
        )

    @classmethod
    def of(cls, recipe: Recipe) -> "Redactor":
        return cls(paths_in(recipe), recipe.variables)

    def name(self, name: str) -> str:
        return self._variable_values.sub(lambda match: self._placeholders[match[0]], name)

    def text(self, text: str) -> str:
        text = self._known_paths.sub(lambda match: self.name(match[1]), text)
        return _ANY_FOLDER.sub("", text)

    def fields(self, value: Any) -> Any:
        """Redacts every string in JSON-like data that may hold a path."""
        if isinstance(value, dict):
            return {
                key: inner if key in _KEYS_WITHOUT_PATHS else self.fields(inner)
                for key, inner in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.fields(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def shared_recipe(recipe: Recipe) -> str:
    """Returns YAML with every default, and without the exclusions, paths and compute settings."""
    fields = resolved_fields(recipe)
    del fields["compute"], fields["variables"]
    corpus = fields.get("corpus", {})
    for key in ("exclude", "exclude_files"):
        corpus.pop(key, None)
    if "steps" in corpus:  # a pattern spells out what it removes
        corpus["steps"] = [step["step"] for step in corpus["steps"]]
    fields.pop("code", None)
    return yaml.safe_dump(Redactor.of(recipe).fields(fields), sort_keys=False, allow_unicode=True)


def _is_path(text: str) -> bool:
    return text.startswith("/") or is_url(text)


def _any_of(strings: Iterable[str]) -> str:
    """Returns a pattern that tries the longest first, and matches nothing if there are none."""
    return "|".join(map(re.escape, sorted(strings, key=len, reverse=True))) or "(?!)"

"""Keeps local paths and the values of ${VARIABLES} out of the report and the models' folders."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import yaml

from ...schemas.config.loading import resolved_fields
from ...schemas.config.recipe import Recipe
from ...schemas.storage.paths import is_url

# These keys hold no paths, though their values may look like some.
_NO_PATHS = ("exclude", "where", "split", "compute", "variables", "steps")
_ANY_FOLDER = re.compile(r"(?<![^\s\"'(])/(?:[^\s/]+/)+")


def paths_in(recipe: Recipe) -> list[str]:
    """The workspace, and each file, folder or glob that the recipe names."""

    def strings(value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            value = [inner for key, inner in value.items() if key not in _NO_PATHS]
        if isinstance(value, list):
            yield from (string for item in value for string in strings(item))
        elif isinstance(value, str):
            yield value

    return sorted(set(filter(_is_a_path, strings(recipe.model_dump(mode="json")))))


class Redactor:
    """Cuts a path down to the last name that the recipe gave it, and what follows that."""

    def __init__(self, paths: Iterable[str], variables: Mapping[str, str]):
        starts = {re.split(r"/[^/]*[*\[]|\?", path)[0] for path in paths}
        folders = {start.rpartition("/")[0] + "/" for start in starts} - {"/"}
        self._known = re.compile(rf"(?:{_any_of(folders)})([^\s?]*)(\?\w+=\S*)?")
        # Only whole names of an absolute value can be left, but any other may be part of a name.
        whole: dict[str, str] = {}
        partial: dict[str, str] = {}
        for name, value in variables.items():
            pieces = dict.fromkeys(filter(None, value.split("/")), f"${{{name}}}")
            (whole if _is_a_path(value) else partial).update(pieces)
        self._variables = whole | partial
        self._values = re.compile(rf"(?<![^/])(?:{_any_of(whole)})(?![^/:,])|{_any_of(partial)}")

    @classmethod
    def of(cls, recipe: Recipe) -> "Redactor":
        return cls(paths_in(recipe), recipe.variables)

    def name(self, name: str) -> str:
        return self._values.sub(lambda found: self._variables[found[0]], name)

    def text(self, text: str) -> str:
        return _ANY_FOLDER.sub("", self._known.sub(lambda found: self.name(found[1]), text))

    def fields(self, value: Any) -> Any:
        """Plain data, with this done to all its strings that may hold a path."""
        if isinstance(value, dict):
            return {k: v if k in _NO_PATHS else self.fields(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.fields(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def shared_recipe(recipe: Recipe) -> str:
    """As YAML, with every default, and without what is excluded or where the work was done."""
    fields = resolved_fields(recipe)
    del fields["compute"], fields["variables"]
    for key in ("exclude", "exclude_files"):
        fields.get("corpus", {}).pop(key, None)
    corpus = fields.get("corpus", {})
    if "steps" in corpus:  # a pattern spells out what it removes
        corpus["steps"] = [step["step"] for step in corpus["steps"]]
    fields.pop("code", None)
    return yaml.safe_dump(Redactor.of(recipe).fields(fields), sort_keys=False, allow_unicode=True)


def _is_a_path(text: str) -> bool:
    return text.startswith("/") or is_url(text)


def _any_of(strings: Iterable[str]) -> str:
    """A pattern that tries the longest first, and that matches nothing if there are none."""
    return "|".join(map(re.escape, sorted(strings, key=len, reverse=True))) or "(?!)"

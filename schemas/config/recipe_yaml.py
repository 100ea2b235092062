"""Reads a recipe's YAML. Where a key takes text, a value stays as it is spelled.

YAML guesses a type from the spelling, so that `0012` is 10 and `no` is false. Here the settings'
annotations say whether that guess is wanted.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import yaml
from pydantic import BaseModel

from .corpus import CorpusStep
from .recipe import Recipe

DEEPEST = 50
MOST_REPEATED = 1_000_000  # characters that aliases stand for
NODE_CHARACTERS = 4  # that a value, a list or a mapping counts for beside its text
LONGEST_NUMBER = 100  # characters

_TAG = "tag:yaml.org,2002:"
_TEXT, _NULL, _BOOL, _MERGE = (f"{_TAG}{name}" for name in ("str", "null", "bool", "merge"))

_FENCE = re.compile(r"(?m)^\ufeff?```(?:ya?ml)?[ \t]*(?=\r?$)")
_BEFORE_A_VALUE = re.compile(r"(?m)^[ \xa0-]*(?:[\w.-]+:[ \xa0]+)?")

# The annotations that a value may have. Each method has its own for a key such as `size`.
Types = frozenset[Any]


class OverLimit(yaml.MarkedYAMLError):
    """Valid YAML that would take too long or too much memory to read."""


class _Extent(NamedTuple):
    """Of a node whose aliases are written out."""

    characters: int
    depth: int


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str):
        super().__init__(text)
        self._extents: dict[yaml.Node, _Extent] = {}
        self._depth = self._repeated = 0

    def compose_node(self, parent: yaml.Node | None, index: int) -> yaml.Node | None:
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        too_deep = f"it is nested deeper than the limit of {DEEPEST} levels. Write it flatter"
        if self._depth == DEEPEST:
            raise OverLimit(problem=too_deep, problem_mark=mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node
        if not is_alias:
            self._extents[node] = self._measure(node)
            return node
        extent = self._extents.get(node)  # an alias within its own anchor has none
        if not extent or self._depth + extent.depth > DEEPEST:
            raise OverLimit(problem=too_deep, problem_mark=mark)
        self._repeated += extent.characters
        if self._repeated > MOST_REPEATED:
            raise OverLimit(
                problem=f"its aliases stand for more than the limit of {MOST_REPEATED:,} "
                "characters. Use fewer aliases within what is itself repeated",
                problem_mark=mark,
            )
        return node

    def _measure(self, node: yaml.Node) -> _Extent:
        if isinstance(node, yaml.ScalarNode):
            return _Extent(NODE_CHARACTERS + len(node.value), 1)
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children = [child for pair in node.value for child in pair]
        extents = [self._extents[child] for child in children]
        return _Extent(
            NODE_CHARACTERS + sum(extent.characters for extent in extents),
            1 + max((extent.depth for extent in extents), default=0),
        )


def without_paste_marks(saved: bytes) -> str:
    """What was copied from a web page has Markdown fences, or no-break spaces for spaces."""
    text = yaml.reader.Reader(saved).prefix(len(saved)).rstrip("\0")
    return _BEFORE_A_VALUE.sub(lambda start: start[0].replace("\xa0", " "), _FENCE.sub("", text))


def parse_recipe(text: str, keys: Sequence[str] = ()) -> Any:
    """A whole recipe, or the value that stands under these keys."""
    loader = _Loader(text)
    node = loader.get_single_node()
    if node is None:
        return None
    return loader.construct_document(_typed(node, _types_at(keys), "where" in keys))


def parse_override(text: str, keys: Sequence[str]) -> Any:
    """What follows `KEY=`. Text needs no quotes there, even if it has `#`, `: ` or `|` in it."""
    types, bare = _types_at(keys), text.strip()
    is_yaml = bare in ("", "~", "null", "Null", "NULL") or bare.startswith(("'", '"'))
    if bare.startswith("["):
        is_yaml = any(get_origin(each) is list for each in types)
    elif any(_is_mapping(each) for each in types | _item_types(types)):
        is_yaml = is_yaml or bare.startswith("{") or ": " in bare
    is_a_mark = str in types and bare.startswith(("#", "!"))  # YAML would make nothing of it
    if is_a_mark or (_takes_text(types) and not is_yaml):
        return text
    try:
        return parse_recipe(text, keys)
    except OverLimit:
        raise
    except (yaml.YAMLError, ValueError):
        return text


def _typed(node: yaml.Node, types: Types, is_filter: bool, is_item: bool = False) -> yaml.Node:
    """A copy whose scalars are tagged as text where they are text. An alias may serve as both."""
    marks = node.start_mark, node.end_mark
    if isinstance(node, yaml.SequenceNode):
        inner = _item_types(types) or types  # `<<` merges a list of mappings into one
        items = [_typed(item, inner, is_filter, is_item=True) for item in node.value]
        return yaml.SequenceNode(node.tag, items, *marks)
    if isinstance(node, yaml.MappingNode):
        return yaml.MappingNode(node.tag, list(_typed_pairs(node, types, is_filter)), *marks)
    if node.tag == _NULL and not (is_item and node.value):
        return node
    if is_filter and node.tag in (_BOOL, _NULL):  # `where` then matches each of their spellings
        return node
    if _takes_text(types) or len(node.value) > LONGEST_NUMBER:
        return yaml.ScalarNode(_TEXT, node.value, *marks)
    return node


def _typed_pairs(
    node: yaml.MappingNode, types: Types, is_filter: bool
) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    seen = set[str]()
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="a key must be text", problem_mark=key.start_mark)
        if key.value in seen:  # YAML's default is to let the later one win in silence
            problem = f"the key {key.value!r} appears twice"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)
        if key.tag == _MERGE:
            yield key, _typed(value, types, is_filter)
            continue
        name = yaml.ScalarNode(_TEXT, key.value, key.start_mark, key.end_mark)
        inner = _types_under(types, key.value)
        yield name, _typed(value, inner, is_filter or key.value == "where")


def _types_at(keys: Sequence[str]) -> Types:
    types = frozenset([Recipe])
    for key in keys:
        types = _types_under(types, key)
    return types


def _types_under(types: Types, key: str) -> Types:
    """A single item may stand in place of a list."""
    found = set[Any]()
    for each in types | _item_types(types):
        if get_origin(each) is dict:
            found.update(_members(get_args(each)[1]))
        elif each is CorpusStep and key in ("pattern", "replacement"):
            found.add(str)
        elif _is_mapping(each) and key in each.model_fields:
            found.update(_members(each.model_fields[key].annotation))
    return frozenset(found)


@cache
def _item_types(types: Types) -> Types:
    lists = (each for each in types if get_origin(each) is list)
    return frozenset(member for each in lists for member in _members(get_args(each)[0]))


@cache
def _takes_text(types: Types) -> bool:
    """And no number. A path may stand in place of the settings of a source or a table."""
    scalars = {each for each in types | _item_types(types) if get_origin(each) is not list}
    return {str if _has_a_path(each) else each for each in scalars} - {NoneType} == {str}


def _has_a_path(annotation: Any) -> bool:
    return "path" in getattr(annotation, "model_fields", ())


def _is_mapping(annotation: Any) -> bool:
    is_settings = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return is_settings or get_origin(annotation) is dict


def _members(annotation: Any) -> Iterator[Any]:
    """Of a union, without their constraints. A choice of words is their type."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _members(arguments[0])
    elif origin in (Union, UnionType):
        for argument in arguments:
            yield from _members(argument)
    elif origin is Literal:
        yield from map(type, arguments)
    else:
        yield annotation

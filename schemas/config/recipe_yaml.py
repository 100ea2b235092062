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

MAX_DEPTH = 50
MAX_ALIASED_CHARACTERS = 1_000_000  # of all the text that aliases expand to
NODE_CHARACTERS = 4  # what a value, a list or a mapping counts for, apart from its text
MAX_NUMBER_LENGTH = 100  # a longer scalar is always text

_STR_TAG = "tag:yaml.org,2002:str"
_NULL_TAG = "tag:yaml.org,2002:null"
_BOOL_TAG = "tag:yaml.org,2002:bool"
_MERGE_TAG = "tag:yaml.org,2002:merge"

_FENCE = re.compile(r"(?m)^\ufeff?```(?:ya?ml)?[ \t]*(?=\r?$)")
_BEFORE_A_VALUE = re.compile(r"(?m)^[ \xa0-]*(?:[\w.-]+:[ \xa0]+)?")

# The annotations that a value may have. Each method has its own for a key such as `size`.
Types = frozenset[Any]


class YamlLimitError(yaml.MarkedYAMLError):
    """Valid YAML that would take too long or too much memory to read."""


class _Extent(NamedTuple):
    """The size of a node once its aliases are expanded."""

    characters: int
    depth: int


class _LimitedLoader(yaml.SafeLoader):
    """Refuses deep nesting, and aliases that would expand to fill the memory."""

    def __init__(self, text: str):
        super().__init__(text)
        self._extents: dict[yaml.Node, _Extent] = {}
        self._depth = 0
        self._aliased_characters = 0

    def compose_node(self, parent: yaml.Node | None, index: int) -> yaml.Node | None:
        mark = self.peek_event().start_mark
        is_alias = self.check_event(yaml.AliasEvent)
        too_deep = f"it is nested deeper than the limit of {MAX_DEPTH} levels. Write it flatter"
        if self._depth == MAX_DEPTH:
            raise YamlLimitError(problem=too_deep, problem_mark=mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node
        if not is_alias:
            self._extents[node] = self._measure(node)
            return node
        extent = self._extents.get(node)  # an alias within its own anchor has none
        if not extent or self._depth + extent.depth > MAX_DEPTH:
            raise YamlLimitError(problem=too_deep, problem_mark=mark)
        self._aliased_characters += extent.characters
        if self._aliased_characters > MAX_ALIASED_CHARACTERS:
            raise YamlLimitError(
                problem=f"its aliases stand for more than the limit of {MAX_ALIASED_CHARACTERS:,} "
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


def decode_recipe(data: bytes) -> str:
    """Decodes a file, and removes what copying from a web page leaves in it.

    That is Markdown's fences, and no-break spaces in the indentation or after a key.
    """
    text = yaml.reader.Reader(data).prefix(len(data)).rstrip("\0")
    text = _FENCE.sub("", text)
    return _BEFORE_A_VALUE.sub(lambda match: match[0].replace("\xa0", " "), text)


def parse_recipe(text: str, keys: Sequence[str] = ()) -> Any:
    """Parses a whole recipe, or the value at this path of keys in one."""
    loader = _LimitedLoader(text)
    node = loader.get_single_node()
    if node is None:
        return None
    return loader.construct_document(_retagged(node, _types_at(keys), in_where="where" in keys))


def parse_override(text: str, keys: Sequence[str]) -> Any:
    """Parses what follows `KEY=`. Text needs no quotes there, even if it has `#`, `: ` or `|`."""
    types = _types_at(keys)
    stripped = text.strip()
    # YAML would read these as a comment or a tag, and lose the value.
    if str in types and stripped.startswith(("#", "!")):
        return text
    if _takes_only_text(types) and not _is_meant_as_yaml(stripped, types):
        return text
    try:
        return parse_recipe(text, keys)
    except YamlLimitError:
        raise
    except (yaml.YAMLError, ValueError):
        return text


def _is_meant_as_yaml(text: str, types: Types) -> bool:
    """Whether an override is null, quoted, or a list or mapping where the key takes one."""
    if text in ("", "~", "null", "Null", "NULL") or text.startswith(("'", '"')):
        return True
    if text.startswith("["):
        return any(get_origin(annotation) is list for annotation in types)
    takes_a_mapping = any(map(_is_mapping, types | _item_types(types)))
    return takes_a_mapping and (text.startswith("{") or ": " in text)


def _retagged(node: yaml.Node, types: Types, in_where: bool, is_item: bool = False) -> yaml.Node:
    """Returns a copy in which scalars are tagged as strings wherever their key takes text.

    It has to be a copy, since one anchored scalar may serve as text here and as a number there.
    """
    marks = node.start_mark, node.end_mark
    if isinstance(node, yaml.SequenceNode):
        item_types = _item_types(types) or types  # `<<` merges a list of mappings into one
        items = [_retagged(item, item_types, in_where, is_item=True) for item in node.value]
        return yaml.SequenceNode(node.tag, items, *marks)
    if isinstance(node, yaml.MappingNode):
        return yaml.MappingNode(node.tag, list(_retagged_pairs(node, types, in_where)), *marks)
    is_written_item = is_item and bool(node.value)  # `null` in a list of texts is that word
    if node.tag == _NULL_TAG and not is_written_item:
        return node
    if in_where and node.tag in (_BOOL_TAG, _NULL_TAG):  # `where` matches all of their spellings
        return node
    if _takes_only_text(types) or len(node.value) > MAX_NUMBER_LENGTH:
        return yaml.ScalarNode(_STR_TAG, node.value, *marks)
    return node


def _retagged_pairs(
    node: yaml.MappingNode, types: Types, in_where: bool
) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    seen: set[str] = set()
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="a key must be text", problem_mark=key.start_mark)
        if key.value in seen:  # YAML's default is to let the later one win in silence
            problem = f"the key {key.value!r} appears twice"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)
        if key.tag == _MERGE_TAG:
            yield key, _retagged(value, types, in_where)
            continue
        text_key = yaml.ScalarNode(_STR_TAG, key.value, key.start_mark, key.end_mark)
        value_types = _types_under(types, key.value)
        yield text_key, _retagged(value, value_types, in_where or key.value == "where")


def _types_at(keys: Sequence[str]) -> Types:
    types = frozenset([Recipe])
    for key in keys:
        types = _types_under(types, key)
    return types


def _types_under(types: Types, key: str) -> Types:
    """Returns the types of a key within these types. A single item may stand for a list."""
    key_types: set[Any] = set()
    for annotation in types | _item_types(types):
        if get_origin(annotation) is dict:
            key_types.update(_union_members(get_args(annotation)[1]))
        elif annotation is CorpusStep and key in ("pattern", "replacement"):
            key_types.add(str)
        elif _is_mapping(annotation) and key in annotation.model_fields:
            key_types.update(_union_members(annotation.model_fields[key].annotation))
    return frozenset(key_types)


@cache
def _item_types(types: Types) -> Types:
    items = (get_args(annotation)[0] for annotation in types if get_origin(annotation) is list)
    return frozenset(member for item in items for member in _union_members(item))


@cache
def _takes_only_text(types: Types) -> bool:
    """Whether a scalar here can only be text. A path may stand for a whole source or table."""
    scalar_types = {
        str if _has_a_path(annotation) else annotation
        for annotation in types | _item_types(types)
        if get_origin(annotation) is not list
    }
    return scalar_types - {NoneType} == {str}


def _has_a_path(annotation: object) -> bool:
    return "path" in getattr(annotation, "model_fields", ())


def _is_mapping(annotation: object) -> bool:
    is_settings = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return is_settings or get_origin(annotation) is dict


def _union_members(annotation: Any) -> Iterator[Any]:
    """Yields the members without their constraints. A `Literal` yields the types of its values."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        yield from _union_members(arguments[0])
    elif origin in (Union, UnionType):
        for argument in arguments:
            yield from _union_members(argument)
    elif origin is Literal:
        yield from map(type, arguments)
    else:
        yield annotation

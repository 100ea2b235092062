"""What a knowledge base's files give. Text that is absent is empty."""

from collections.abc import Sequence
from typing import NamedTuple


class Entity(NamedTuple):
    id: str
    name: str = ""
    aliases: Sequence[str] = ()
    type: str = ""
    description: str = ""
    page: str = ""


class Statement(NamedTuple):
    head: str
    relation: str
    tail: str
    line: int


# A string names the counter of something that is passed over.
Item = Entity | Statement | str

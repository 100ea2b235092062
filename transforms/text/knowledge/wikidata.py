"""Wikidata's JSON dumps, which have one item on each line."""

from collections.abc import Iterator
from typing import Any

import orjson

from ..readers.records import Fault
from .items import Entity, Item, Statement
from .records import Opened

INSTANCE_OF = "P31"
ALL_LANGUAGES = "mul"


def read_wikidata(file: Opened, language: str) -> Iterator[Item]:
    for number, line in file.lines():
        if not (line := line.strip().strip(b"[], ")):
            continue
        try:
            yield from _items(orjson.loads(line), number, language)
        except orjson.JSONDecodeError as error:
            raise Fault(number, f"not valid JSON ({error.msg}). Replace the file.") from None
        except (KeyError, TypeError, AttributeError):
            raise Fault(number, "this is no item of Wikidata. Replace the file.") from None


def _items(item: dict[str, Any], line: int, language: str) -> Iterator[Item]:
    def texts(field: str) -> list[str]:
        found = (item.get(field) or {}).get
        values = (found(code, []) for code in (language, ALL_LANGUAGES))
        return [v["value"] for some in values for v in (some if isinstance(some, list) else [some])]

    if item.get("type", "item") != "item":
        yield "properties"
        return
    if not (names := texts("labels")):
        yield "items_with_no_label"
        return
    statements = [Statement(item["id"], *claim, line) for claim in _claims(item)]
    kind = "|".join(each.tail for each in statements if each.relation == INSTANCE_OF)
    page = (item.get("sitelinks") or {}).get(f"{language}wiki", {}).get("title", "")
    description = " ".join(texts("descriptions")[:1])
    yield Entity(item["id"], names[0], names[1:] + texts("aliases"), kind, description, page)
    yield from statements


def _claims(item: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Those whose value is an item. Early dumps give only its number."""
    for relation, claims in (item.get("claims") or {}).items():
        for claim in claims:
            value = claim["mainsnak"].get("datavalue", {}).get("value")
            is_item = isinstance(value, dict) and value.get("entity-type") == "item"
            if is_item and claim.get("rank") != "deprecated":
                yield relation, value.get("id") or f"Q{value['numeric-id']}"

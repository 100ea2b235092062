"""Wikidata's JSON: its dumps, which have one item on each line, and the answers of its API."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

from ..readers.records import Fault
from ..readers.tabular.rows import Expected
from .items import Entity, Item, Statement
from .records import Opened

INSTANCE_OF = "P31"
ALL_LANGUAGES = "mul"
_ON_A_LINE = re.compile(rb'\s*\[?\s*\{(?=[^\n]*"(labels|claims)"\s*:\s*\{)(?=[^\n]*"[QPL]\d+")')
_INDENTED = re.compile(
    rb'(?s)\s*\[?\s*\{ *\n(?=.*?"id": *"[QPL]\d+")'
    rb'(?=.*?"(mainsnak|language": *"[\w-]+",\s*"value)")'
)
# The Wikipedias that are not named by their language's code.
_WIKIS = {"nb": "no", "yue": "zh-yue", "nan": "zh-min-nan", "lzh": "zh-classical", "gsw": "als"}
_WIKIS |= {"sgs": "bat-smg", "vro": "fiu-vro", "rup": "roa-rup", "bho": "bh"}


def is_wikidata(head: bytes) -> bool:
    return bool(_ON_A_LINE.match(head) or _INDENTED.match(head))


def label_codes(language: str) -> list[str]:
    """Those whose labels are read, the best first."""
    exact = language.lower().replace("_", "-")
    general = exact.partition("-")[0]
    return [*dict.fromkeys([exact, "nb" if general == "no" else general, ALL_LANGUAGES])]


def wikipedia_of(language: str) -> str:
    general = re.split("[-_]", language.lower())[0]
    return _WIKIS.get(general, general)


def read_wikidata(file: Opened, language: str) -> Iterator[Item]:
    codes, site = label_codes(language), wikipedia_of(language).replace("-", "_") + "wiki"
    is_dump = _ON_A_LINE.match(file.head)
    for line, value in _lines(file) if is_dump else file.records(Expected(["entities", "id"])):
        try:
            items = value.get("entities", [value])
            for item in items.values() if isinstance(items, dict) else items:
                yield from _items(item, line, codes, site)
        except (KeyError, TypeError, AttributeError):
            raise Fault(line, "this is no item of Wikidata. Replace the file.") from None


def _lines(file: Opened) -> Iterator[tuple[int, Any]]:
    for number, line in file.lines():
        try:
            if line := line.strip().strip(b"[], "):
                values = orjson.loads(b"[%s]" % line)
                yield from ((number, value) for value in values)
        except orjson.JSONDecodeError as error:
            raise Fault(number, f"not valid JSON ({error.msg}). Replace the file.") from None


def _items(item: dict[str, Any], line: int, codes: list[str], site: str) -> Iterator[Item]:
    def texts(field: str) -> list[str]:
        found = (item.get(field) or {}).get
        values = (found(code, []) for code in codes)
        return [v["value"] for some in values for v in (some if isinstance(some, list) else [some])]

    if item.get("type", "item") != "item":
        yield "properties"
        return
    if not (names := texts("labels")):
        yield "items_with_no_label"
        return
    statements = [Statement(item["id"], *claim, line) for claim in _claims(item)]
    kind = "|".join(each.tail for each in statements if each.relation == INSTANCE_OF)
    page = (item.get("sitelinks") or {}).get(site, {}).get("title", "")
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

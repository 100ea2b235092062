"""Reads Wikidata's JSON: its dumps, which have an item on each line, and its API's responses."""

import re
from collections.abc import Iterator

import orjson

from ..readers.records import JsonObject, RecordError
from ..readers.tabular.rows import TableHints
from .items import Entity, Item, Statement
from .records import KnowledgeFile

INSTANCE_OF = "P31"
ALL_LANGUAGES = "mul"
_ONE_LINE = re.compile(rb'\s*\[?\s*\{(?=[^\n]*"(labels|claims)"\s*:\s*\{)(?=[^\n]*"[QPL]\d+")')
_INDENTED = re.compile(
    rb'(?s)\s*\[?\s*\{ *\n(?=.*?"id": *"[QPL]\d+")'
    rb'(?=.*?"(mainsnak|language": *"[\w-]+",\s*"value)")'
)
# These Wikipedias are not named by their language's code.
_WIKIPEDIA_CODES = {
    "nb": "no",
    "yue": "zh-yue",
    "nan": "zh-min-nan",
    "lzh": "zh-classical",
    "gsw": "als",
    "sgs": "bat-smg",
    "vro": "fiu-vro",
    "rup": "roa-rup",
    "bho": "bh",
}


def is_wikidata(head: bytes) -> bool:
    return bool(_ONE_LINE.match(head) or _INDENTED.match(head))


def label_codes(language: str) -> list[str]:
    """The codes of the languages whose labels are read, best first."""
    exact = language.lower().replace("_", "-")
    base = exact.partition("-")[0]
    return list(dict.fromkeys([exact, "nb" if base == "no" else base, ALL_LANGUAGES]))


def wikipedia_of(language: str) -> str:
    base = re.split("[-_]", language.lower())[0]
    return _WIKIPEDIA_CODES.get(base, base)


def read_wikidata(file: KnowledgeFile, language: str) -> Iterator[Item]:
    codes = label_codes(language)
    site = wikipedia_of(language).replace("-", "_") + "wiki"
    if _ONE_LINE.match(file.head):
        records = _read_dump(file)
    else:
        records = file.records(TableHints(names=["entities", "id"]))
    for line, record in records:
        try:
            items = record.get("entities", [record])  # The API wraps its items in `entities`.
            for item in items.values() if isinstance(items, dict) else items:
                yield from _convert_item(item, line, codes, site)
        except (KeyError, TypeError, AttributeError):
            raise RecordError(line, "this is not a Wikidata item. Replace the file.") from None


def _read_dump(file: KnowledgeFile) -> Iterator[tuple[int, JsonObject]]:
    """A dump is one JSON array, but each of its lines can be parsed alone."""
    for number, line in file.lines():
        try:
            records = orjson.loads(b"[%s]" % line.strip().strip(b"[], "))
        except orjson.JSONDecodeError as error:
            raise RecordError(number, f"not valid JSON ({error.msg}). Replace the file.") from None
        for record in records:
            yield number, record


def _convert_item(item: JsonObject, line: int, codes: list[str], site: str) -> Iterator[Item]:
    if item.get("type", "item") != "item":
        yield "properties"
        return
    names = _texts(item, "labels", codes)
    if not names:
        yield "items_with_no_label"
        return
    statements = [Statement(item["id"], relation, tail, line) for relation, tail in _claims(item)]
    types = [statement.tail for statement in statements if statement.relation == INSTANCE_OF]
    descriptions = _texts(item, "descriptions", codes)
    yield Entity(
        id=item["id"],
        name=names[0],
        aliases=names[1:] + _texts(item, "aliases", codes),
        type="|".join(types),
        description=" ".join(descriptions[:1]),
        page=(item.get("sitelinks") or {}).get(site, {}).get("title", ""),
    )
    yield from statements


def _texts(item: JsonObject, field: str, codes: list[str]) -> list[str]:
    """For each language, an item has one label, one description and a list of aliases."""
    by_language = item.get(field) or {}
    texts = []
    for code in codes:
        terms = by_language.get(code, [])
        for term in terms if isinstance(terms, list) else [terms]:
            texts.append(term["value"])
    return texts


def _claims(item: JsonObject) -> Iterator[tuple[str, str]]:
    """Yields the claims whose value is an item. Early dumps give only that item's number."""
    for relation, claims in (item.get("claims") or {}).items():
        for claim in claims:
            value = claim["mainsnak"].get("datavalue", {}).get("value")
            is_item = isinstance(value, dict) and value.get("entity-type") == "item"
            if is_item and claim.get("rank") != "deprecated":
                yield relation, value.get("id") or f"Q{value['numeric-id']}"

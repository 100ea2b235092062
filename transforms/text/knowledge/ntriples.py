"""N-Triples. Labels, comments and classes describe an entity, and the rest are its triples."""

from collections.abc import Iterator
from itertools import groupby, islice

from .items import Entity, Item, Statement
from .rdf import FIELD_BY_PREDICATE, Triple, local_name, read_triples
from .records import Opened
from .wikidata import label_codes
from .wikidata_rdf import WikidataSubjects

TRIPLES_AT_ONCE = 100_000  # of one subject
_TYPES = ("22-rdf-syntax-ns#type", "/prop/direct/P31")


def read_ntriples(file: Opened, language: str) -> Iterator[Item]:
    wikidata, codes = WikidataSubjects(file, language), label_codes(language)
    for _, of_subject in groupby(read_triples(file), key=lambda triple: triple.head):
        while triples := list(islice(of_subject, TRIPLES_AT_ONCE)):
            yield from wikidata.items(triples) if wikidata.has(triples) else _items(triples, codes)


def _items(triples: list[Triple], codes: list[str]) -> Iterator[Item]:
    """The first name stays, so those in the very language come before a region's or `mul`."""
    literals, general = list[Triple](), codes[0].partition("-")[0]
    for triple in triples:
        head, relation, tail, line, tag = triple
        if tag is None:
            if relation.endswith(_TYPES):
                yield Entity(head, type=local_name(tail))
            yield Statement(head, relation, tail, line)
        elif local_name(relation) in FIELD_BY_PREDICATE and (
            tag in codes or tag.partition("-")[0] in ("", general)
        ):
            literals.append(triple)
        else:
            yield "other_literals"
    literals.sort(key=lambda literal: literal.language not in ("", codes[0]))
    for head, relation, text, _, _ in literals:
        match FIELD_BY_PREDICATE[local_name(relation)]:
            case "name":
                yield Entity(head, name=text)
            case "aliases":
                yield Entity(head, aliases=[text])
            case _:
                yield Entity(head, description=text)

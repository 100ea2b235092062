"""Reads N-Triples. Labels, comments and classes describe an entity, and the rest are statements."""

from collections.abc import Iterator
from itertools import groupby, islice

from .items import Entity, Item, Statement
from .rdf import FIELD_BY_PREDICATE, Triple, local_name, read_triples
from .records import KnowledgeFile
from .wikidata import label_codes
from .wikidata_rdf import WikidataSubjects

MAX_SUBJECT_TRIPLES = 100_000  # A subject with more triples is read in several batches.
_TYPE_PREDICATES = ("22-rdf-syntax-ns#type", "/prop/direct/P31")


def read_ntriples(file: KnowledgeFile, language: str) -> Iterator[Item]:
    wikidata = WikidataSubjects(file, language)
    codes = label_codes(language)
    for _, subject_triples in groupby(read_triples(file), key=lambda triple: triple.head):
        while triples := list(islice(subject_triples, MAX_SUBJECT_TRIPLES)):
            if wikidata.recognises(triples):
                yield from wikidata.items(triples)
            else:
                yield from _items(triples, codes)


def _items(triples: list[Triple], codes: list[str]) -> Iterator[Item]:
    """Converts the triples of one subject. `codes` are the accepted languages, best first."""
    base_language = codes[0].partition("-")[0]
    literals: list[Triple] = []
    for triple in triples:
        head, relation, tail, line, language = triple
        if language is None:
            if relation.endswith(_TYPE_PREDICATES):
                yield Entity(head, type=local_name(tail))
            yield Statement(head, relation, tail, line)
            continue
        is_accepted = language in codes or language.partition("-")[0] in ("", base_language)
        if is_accepted and local_name(relation) in FIELD_BY_PREDICATE:
            literals.append(triple)
        else:
            yield "other_literals"
    # An entity keeps its first name, so the exact language goes before a region's or `mul`.
    literals.sort(key=lambda literal: literal.language not in ("", codes[0]))
    for head, relation, text, _, _ in literals:
        match FIELD_BY_PREDICATE[local_name(relation)]:
            case "name":
                yield Entity(head, name=text)
            case "aliases":
                yield Entity(head, aliases=[text])
            case _:
                yield Entity(head, description=text)

"""Reads RDF. Labels, comments and classes describe an entity, and the rest are statements."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice

from .items import Entity, Item, Statement
from .ontologies import SKIPPED, Ontology, declares_terms
from .rdf import BLANK_NODE, FIELD_BY_PREDICATE, Triple, is_in_language, local_name
from .rdf_syntaxes import NTRIPLES, rdf_syntax, read_triples
from .records import KnowledgeFile
from .wikidata import label_codes
from .wikidata_rdf import WikidataSubjects

MAX_SUBJECT_TRIPLES = 100_000  # A subject with more triples is read in several batches.
_TYPE_PREDICATES = ("22-rdf-syntax-ns#type", "/prop/direct/P31")


def read_graph(file: KnowledgeFile, language: str) -> Iterator[Item]:
    wikidata = WikidataSubjects(file, language)
    codes = label_codes(language)
    is_ntriples = rdf_syntax(file) == NTRIPLES
    # N-Triples are the syntax of the largest dumps, which are spared a second pass.
    if is_ntriples and not declares_terms(file.head):
        for triples in _by_subject(read_triples(file)):
            is_wikidata = wikidata.recognises(triples)
            yield from wikidata.items(triples) if is_wikidata else _items(triples, codes)
        return

    # Models that were trained on N-Triples know their relations by IRI.
    ontology = Ontology(read_triples(file.reopened()), codes, keeps_relations=is_ntriples)
    skipped = Counter[str]()
    for triples in _by_subject(_without_blank_heads(read_triples(file), skipped)):
        if wikidata.recognises(triples):
            yield from wikidata.items(triples)
            continue
        simplified = list(ontology.simplify(triples))
        yield from (item for item in simplified if not isinstance(item, Triple))
        yield from _items([item for item in simplified if isinstance(item, Triple)], codes)
    yield from skipped.elements()
    yield from ontology.count_obsolete()


def _by_subject(triples: Iterator[Triple]) -> Iterator[list[Triple]]:
    for _, subject_triples in groupby(triples, key=lambda triple: triple.head):
        while batch := list(islice(subject_triples, MAX_SUBJECT_TRIPLES)):
            yield batch


def _without_blank_heads(triples: Iterator[Triple], skipped: Counter[str]) -> Iterator[Triple]:
    """Restrictions and axioms are nested among a term's triples, which this brings together."""
    for triple in triples:
        if triple.head.startswith(BLANK_NODE):
            skipped[SKIPPED] += 1
        else:
            yield triple


def _items(triples: list[Triple], codes: list[str]) -> Iterator[Item]:
    """Converts the triples of one subject. `codes` are the accepted languages, best first."""
    literals: list[Triple] = []
    for triple in triples:
        head, relation, tail, line, language = triple
        if language is None:
            if relation.endswith(_TYPE_PREDICATES):
                yield Entity(head, type=local_name(tail))
            yield Statement(head, relation, tail, line)
            continue
        if is_in_language(triple, codes) and local_name(relation) in FIELD_BY_PREDICATE:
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

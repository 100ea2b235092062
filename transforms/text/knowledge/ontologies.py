"""Reduces the triples of SKOS and OWL to those that describe current terms."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from .base import PARENT
from .items import INEXACT_SYNONYM, OBSOLETE, AlternativeId, Entity, Item
from .rdf import BLANK_NODE, FIELD_BY_PREDICATE, Triple, is_in_language, local_name

SKIPPED = "triples_about_no_term"

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_RDFS = "http://www.w3.org/2000/01/rdf-schema#"
_OWL = "http://www.w3.org/2002/07/owl#"
_SKOS = "http://www.w3.org/2004/02/skos/core#"
_SKOS_XL = "http://www.w3.org/2008/05/skos-xl#"
_SWRL = "http://www.w3.org/2003/11/swrl#"
_OBO = "http://purl.obolibrary.org/obo/"
_OBO_IN_OWL = "http://www.geneontology.org/formats/oboInOwl#"
_TYPE = f"{_RDF}type"

_DECLARATION = re.compile(rf"#type>\s*<({_OWL}(Ontology|Class)|{_SKOS}Concept)>".encode())
# These say only that something is a term. Whatever has another type of these standards is none.
_TERM_TYPES = {
    *(f"{_OWL}{name}" for name in ("Class", "DeprecatedClass", "NamedIndividual", "Thing")),
    *(f"{_RDFS}Class", f"{_RDFS}Resource", f"{_SKOS}Concept"),
}
_STANDARDS = (_RDF, _RDFS, _OWL, _SKOS, _SKOS_XL, _SWRL, _OBO_IN_OWL)

# As in FIELD_BY_PREDICATE, the predicates below are known by their local names.
_USUAL_PREDICATES = {
    "hiddenLabel": "altLabel",
    "hasRelatedSynonym": "altLabel",
    "IAO_0000118": "altLabel",  # OBO's "alternative label"
    "IAO_0000115": "definition",
}
_REPLACED_BY = ("IAO_0100001", "isReplacedBy", "replacedBy")
_OBO_ID = re.compile(r"([A-Za-z]\w*)[:_](\w+)")


def declares_terms(ntriples: bytes) -> bool:
    """Wikidata's dumps use OWL too, but only to describe their properties."""
    return bool(_DECLARATION.search(ntriples)) and b"<http://wikiba.se/" not in ntriples


class Ontology:
    """What a first pass learns of a graph, since a subject's triples may lie anywhere in it.

    With `keeps_relations`, links to parents and to the standards' own types stay as written.
    """

    def __init__(self, triples: Iterable[Triple], codes: list[str], keeps_relations: bool):
        self._keeps_relations = keeps_relations
        self._non_terms = {f"{_OWL}Thing", f"{_OWL}Nothing"}
        self._obsolete: set[str] = set()
        self._parent_pairs: set[tuple[str, str]] = set()
        self._xl_labels: dict[str, list[Triple]] = defaultdict(list)
        self._named: set[str] = set()  # These have a name in an accepted language.

        xl_links: list[Triple] = []
        xl_forms: dict[str, Triple] = {}
        for triple in triples:
            if triple.relation == f"{_SKOS_XL}literalForm":
                xl_forms[triple.head] = triple
                self._non_terms.add(triple.head)
            elif triple.relation.startswith(_SKOS_XL):
                xl_links.append(triple)
            elif not triple.head.startswith(BLANK_NODE):
                self._survey(triple, codes)
        for link in xl_links:
            if form := xl_forms.get(link.tail):
                label = link._replace(tail=form.tail, language=form.language)
                self._xl_labels[link.head].append(label)
                self._survey(label, codes)

    def _survey(self, triple: Triple, codes: list[str]) -> None:
        if _marks_obsolete(triple):
            self._obsolete.add(triple.head)
        elif triple.relation == _TYPE:
            if triple.tail.startswith(_STANDARDS) and triple.tail not in _TERM_TYPES:
                self._non_terms.add(triple.head)
        elif _is_name(triple) and is_in_language(triple, codes):
            self._named.add(triple.head)

    def count_obsolete(self) -> Iterator[Item]:
        return (OBSOLETE for _ in self._obsolete - self._non_terms)

    def simplify(self, triples: list[Triple]) -> Iterator[Triple | Item]:
        """Turns one subject's triples into plain labels and facts, and the rest into items."""
        head = triples[0].head
        if head in self._non_terms or head.startswith(_STANDARDS):
            yield from (SKIPPED for _ in triples)
            return
        triples = triples + self._xl_labels.pop(head, [])
        for triple in triples:
            predicate = local_name(triple.relation)
            if predicate == "hasAlternativeId" or triple.relation == f"{_OBO_IN_OWL}id":
                yield AlternativeId(triple.tail, head)
            elif predicate in _REPLACED_BY and head in self._obsolete:
                yield AlternativeId(head, _expand_obo_id(triple))
        if head in self._obsolete:
            return
        yield from self._simplify_literals([t for t in triples if t.language is not None])
        for triple in triples:
            if triple.language is None:
                yield from self._simplify_link(triple)

    def _simplify_literals(self, literals: list[Triple]) -> Iterator[Triple | Item]:
        literals = [
            literal._replace(relation=_usual_predicate(literal.relation)) for literal in literals
        ]
        # An entity keeps its first name and its first description.
        literals.sort(key=lambda literal: literal.relation not in ("prefLabel", "definition"))
        names = list(filter(_is_name, literals))
        if names and names[0].head not in self._named:
            # A term's IRI is mostly a code, so any label is a better name.
            name = min(names, key=lambda name: not is_in_language(name, ["en"]))
            self._named.add(name.head)
            literals.remove(name)
            yield Entity(name.head, name=name.tail)
            yield "terms_named_in_another_language"
        for literal in literals:
            if literal.relation in ("hasBroadSynonym", "hasNarrowSynonym"):
                yield INEXACT_SYNONYM
            elif literal.relation == "hasOBONamespace":
                yield Entity(literal.head, type=literal.tail)
            else:
                yield literal

    def _simplify_link(self, triple: Triple) -> Iterator[Triple | Item]:
        head, relation, tail, _, _ = triple
        is_plain_type = relation == _TYPE and tail in _TERM_TYPES
        if tail.startswith(BLANK_NODE) or (tail in self._non_terms and not is_plain_type):
            yield SKIPPED
        elif self._keeps_relations:
            yield triple
        elif is_plain_type:
            yield Entity(head)
        elif relation in (f"{_RDFS}subClassOf", f"{_SKOS}broader"):
            yield Entity(head)
            yield from self._link_to_parent(triple)
        elif relation == f"{_SKOS}narrower":
            yield from self._link_to_parent(triple._replace(head=tail, tail=head))
        else:
            yield triple

    def _link_to_parent(self, triple: Triple) -> Iterator[Triple]:
        """SKOS states most links from both ends, but each is one triple."""
        pair = (triple.head, triple.tail)
        if pair not in self._parent_pairs and triple.head not in self._obsolete:
            self._parent_pairs.add(pair)
            yield triple._replace(relation=PARENT)


def _usual_predicate(relation: str) -> str:
    predicate = local_name(relation)
    return _USUAL_PREDICATES.get(predicate, predicate)


def _is_name(triple: Triple) -> bool:
    is_literal = triple.language is not None
    return is_literal and FIELD_BY_PREDICATE.get(local_name(triple.relation)) == "name"


def _marks_obsolete(triple: Triple) -> bool:
    if triple.language is None:
        is_classified = triple.relation in (_TYPE, f"{_RDFS}subClassOf")
        return is_classified and triple.tail.endswith(("#DeprecatedClass", "#ObsoleteClass"))
    return local_name(triple.relation) == "deprecated" and triple.tail.lower() in ("true", "1")


def _expand_obo_id(triple: Triple) -> str:
    """The tail as an IRI. OBO's ontologies often give a replacement as the text `HP:0000118`."""
    obo_id = _OBO_ID.fullmatch(triple.tail)
    if obo_id and triple.head.startswith(_OBO):
        return f"{_OBO}{obo_id[1]}_{obo_id[2]}"
    return triple.tail

"""Reads Wikidata's RDF, so that it gives the same entities as its JSON."""

import re
from array import array
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import unquote

import numpy as np

from .items import Entity, Item, Statement
from .rdf import BLANK_NODE, FIELD_BY_PREDICATE, Triple, local_name
from .rdf_syntaxes import NTRIPLES, rdf_syntax, read_triples
from .records import KnowledgeFile
from .wikidata import INSTANCE_OF, label_codes, wikipedia_of

_ITEM = re.compile(r"http://www\.wikidata\.org/entity/Q(\d{1,15})")
_WIKIDATA = "http://www.wikidata.org/"
_WIKIDATA_NAMESPACES = (_WIKIDATA, "https://www.wikidata.org/", "http://wikiba.se/")
_DIRECT_CLAIM = f"{_WIKIDATA}prop/direct/"
_ABOUT = "http://schema.org/about"
_SITELINK = re.compile(r"https://[\w.-]+\.(?:wik\w+|mediawiki)\.org/wiki/(.+)")
_LABEL = re.compile(
    rb'\s*<%s>\s*<[^<>]*[#/](?:label|prefLabel|name)>\s*".*"(?:@([\w-]+))?' % _ITEM.pattern.encode()
)


class WikidataSubjects:
    """Converts Wikidata's items to entities, and skips its properties and reified statements.

    A label's rank is the position of its language among the accepted ones, so 0 is the best.
    """

    def __init__(self, file: KnowledgeFile, language: str):
        self._file = file
        self._wikipedia = f"https://{wikipedia_of(language)}.wikipedia.org/"
        self._ranks = {code: rank for rank, code in enumerate([*label_codes(language), ""])}

    @staticmethod
    def recognises(triples: list[Triple]) -> bool:
        """Whether these triples, which have one subject, are Wikidata's."""
        head = triples[0].head
        if head.startswith(BLANK_NODE):  # The OWL definition of a property has blank nodes.
            return any(triple.tail.startswith(f"{_WIKIDATA}prop/") for triple in triples)
        if _SITELINK.match(head):
            topics = (triple.tail for triple in triples if triple.relation == _ABOUT)
            return any(map(_ITEM.fullmatch, topics))
        return head.startswith(_WIKIDATA_NAMESPACES)

    def items(self, triples: list[Triple]) -> Iterator[Item]:
        head = triples[0].head
        if _ITEM.fullmatch(head):
            yield from self._convert_item(head, triples)
        elif head.startswith(self._wikipedia) and (sitelink := _SITELINK.match(head)):
            item = next(triple.tail for triple in triples if triple.relation == _ABOUT)
            if self._best_label_rank(item) is not None:
                yield Entity(item, page=unquote(sitelink[1]).replace("_", " "))
        elif head.startswith(f"{_WIKIDATA}entity/P"):
            yield "properties"
        else:
            yield "other_subjects"

    def _convert_item(self, id: str, triples: list[Triple]) -> Iterator[Item]:
        statements = [
            Statement(triple.head, triple.relation, triple.tail, triple.line)
            for triple in triples
            if _is_fact(triple)
        ]
        best_rank = self._best_label_rank(id)
        if best_rank is None:
            yield "items_with_no_label"
        else:
            yield self._entity(id, triples, statements, best_rank)
        yield from statements

    def _entity(
        self, id: str, triples: list[Triple], statements: list[Statement], best_rank: int
    ) -> Entity:
        def ranked_texts(field: str) -> list[tuple[int, str]]:
            texts = [
                (self._ranks[triple.language], triple.tail)
                for triple in triples
                if triple.language in self._ranks
                and FIELD_BY_PREDICATE.get(local_name(triple.relation)) == field
            ]
            return sorted(texts, key=lambda ranked: ranked[0])

        names = ranked_texts("name")
        types = [
            local_name(statement.tail)
            for statement in statements
            if statement.relation == _DIRECT_CLAIM + INSTANCE_OF
        ]
        return Entity(
            id=id,
            name=next((text for rank, text in names if rank == best_rank), ""),
            aliases=[text for _, text in names + ranked_texts("aliases")],
            type="|".join(types),
            description=next((text for _, text in ranked_texts("description")), ""),
        )

    def _best_label_rank(self, id: str) -> int | None:
        """The rank of an item's best label anywhere in the file, or None if it has none."""
        if self._label_keys is None:  # A file without labels adds to items that other files name.
            return 0
        item_number = int(id.rpartition("Q")[2])
        index = self._label_keys.searchsorted(item_number * len(self._ranks))
        if index == len(self._label_keys):
            return None
        labelled_number, rank = divmod(int(self._label_keys[index]), len(self._ranks))
        return rank if labelled_number == item_number else None

    @cached_property
    def _label_keys(self) -> np.ndarray | None:
        """Each label as `item_number * len(ranks) + rank`, sorted. None if there are no labels.

        This takes a pass of its own over the file, because an item's lines may lie far apart.
        """
        keys = array("q")
        has_labels = False
        for item_number, language in _labels(self._file.reopened()):
            has_labels = True
            rank = self._ranks.get(language)
            if rank is not None:
                keys.append(item_number * len(self._ranks) + rank)
        return np.sort(np.frombuffer(keys, np.int64)) if has_labels else None


def _labels(file: KnowledgeFile) -> Iterator[tuple[int, str]]:
    """The item's number and the language of each label. Lines of N-Triples need no parsing."""
    if rdf_syntax(file) == NTRIPLES:
        for _, line in file.lines():
            if label := _LABEL.match(line):
                yield int(label[1]), (label[2] or b"").decode().lower()
        return
    for head, relation, _, _, language in read_triples(file):
        is_label = FIELD_BY_PREDICATE.get(local_name(relation)) == "name"
        if is_label and language is not None and (item := _ITEM.fullmatch(head)):
            yield int(item[1]), language


def _is_fact(triple: Triple) -> bool:
    """Whether it is a direct claim between two items, or is in a vocabulary of the user's."""
    if triple.language is not None:
        return False
    if triple.relation.startswith(_WIKIDATA_NAMESPACES):
        return triple.relation.startswith(_DIRECT_CLAIM) and bool(_ITEM.fullmatch(triple.tail))
    return not triple.tail.startswith(_WIKIDATA_NAMESPACES) or bool(_ITEM.fullmatch(triple.tail))

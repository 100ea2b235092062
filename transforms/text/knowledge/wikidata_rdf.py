"""What Wikidata says in N-Triples, read as its JSON is."""

import re
from array import array
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import unquote

import numpy as np

from .items import Entity, Item, Statement
from .rdf import BLANK_NODE, FIELD_BY_PREDICATE, Triple, local_name
from .records import Opened
from .wikidata import INSTANCE_OF, label_codes, wikipedia_of

_ITEM = re.compile(r"http://www\.wikidata\.org/entity/Q(\d{1,15})")
_OWN = ("http://www.wikidata.org/", "https://www.wikidata.org/", "http://wikiba.se/")
_DIRECT, _ABOUT = "http://www.wikidata.org/prop/direct/", "http://schema.org/about"
_SITELINK = re.compile(r"https://[\w.-]+\.(?:wik\w+|mediawiki)\.org/wiki/(.+)")
_LABEL = re.compile(
    rb'\s*<%s>\s*<[^<>]*[#/](?:label|prefLabel|name)>\s*".*"(?:@([\w-]+))?' % _ITEM.pattern.encode()
)


class WikidataSubjects:
    """Its items are entities. Its properties, statements and sitelinks are not."""

    def __init__(self, file: Opened, language: str):
        self._file, self._wikipedia = file, f"https://{wikipedia_of(language)}.wikipedia.org/"
        self._ranks = {code: rank for rank, code in enumerate([*label_codes(language), ""])}

    @staticmethod
    def has(triples: list[Triple]) -> bool:
        """Whether these triples, which have one subject, are Wikidata's."""
        head = triples[0].head
        if head.startswith(BLANK_NODE):  # as in the OWL definition of a property
            return any(triple.tail.startswith(f"{_OWN[0]}prop/") for triple in triples)
        if _SITELINK.match(head):
            return any(_ITEM.fullmatch(t.tail) for t in triples if t.relation == _ABOUT)
        return head.startswith(_OWN)

    def items(self, triples: list[Triple]) -> Iterator[Item]:
        head = triples[0].head
        if _ITEM.fullmatch(head):
            yield from self._of_item(head, triples)
        elif head.startswith(self._wikipedia) and (link := _SITELINK.match(head)):
            item = next(triple.tail for triple in triples if triple.relation == _ABOUT)
            if self._best_rank(item) is not None:
                yield Entity(item, page=unquote(link[1]).replace("_", " "))
        else:
            yield "properties" if head.startswith(f"{_OWN[0]}entity/P") else "other_subjects"

    def _of_item(self, id: str, triples: list[Triple]) -> Iterator[Item]:
        statements = [Statement(*triple[:4]) for triple in triples if _is_a_fact(triple)]
        if (best := self._best_rank(id)) is None:
            yield "items_with_no_label"
        else:
            yield self._entity(id, triples, statements, best)
        yield from statements

    def _entity(
        self, id: str, triples: list[Triple], statements: list[Statement], best: int
    ) -> Entity:
        def texts(field: str) -> list[tuple[int, str]]:
            found = [
                (self._ranks[triple.language], triple.tail)
                for triple in triples
                if triple.language in self._ranks
                and FIELD_BY_PREDICATE.get(local_name(triple.relation)) == field
            ]
            return sorted(found, key=lambda ranked: ranked[0])

        names = texts("name")
        name = next((text for rank, text in names if rank == best), "")
        aliases = [text for _, text in names + texts("aliases")]
        types = [
            local_name(each.tail) for each in statements if each.relation == _DIRECT + INSTANCE_OF
        ]
        description = next((text for _, text in texts("description")), "")
        return Entity(id, name, aliases, "|".join(types), description)

    def _best_rank(self, id: str) -> int | None:
        """Of an item's labels. A file with no labels at all adds to items that others name."""
        if self._labels is None:
            return 0
        number, ranks = int(id.rpartition("Q")[2]), len(self._ranks)
        at = self._labels.searchsorted(number * ranks)
        found, rank = divmod(int(self._labels[at]), ranks) if at < len(self._labels) else (-1, 0)
        return rank if found == number else None

    @cached_property
    def _labels(self) -> np.ndarray | None:
        """Each label's item and rank as one number, sorted. An item's lines may lie far apart."""
        labels, has_labels = array("q"), False
        for _, line in Opened(self._file.key, self._file.table).lines():
            if label := _LABEL.match(line):
                has_labels = True
                if (rank := self._ranks.get((label[2] or b"").decode().lower())) is not None:
                    labels.append(int(label[1]) * len(self._ranks) + rank)
        return np.sort(np.frombuffer(labels, np.int64)) if has_labels else None


def _is_a_fact(triple: Triple) -> bool:
    """One between two items, or one in a vocabulary of the user's."""
    if triple.language is not None:
        return False
    if triple.relation.startswith(_OWN):
        return triple.relation.startswith(_DIRECT) and bool(_ITEM.fullmatch(triple.tail))
    return not triple.tail.startswith(_OWN) or bool(_ITEM.fullmatch(triple.tail))

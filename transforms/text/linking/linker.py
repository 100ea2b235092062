"""The linker: from raw text to mentions, with no more than its own files."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from ....schemas.arrow import knowledge_tables as tables
from ....schemas.arrow.knowledge_tables import NO_ENTITY, Mention
from ....schemas.config.knowledge import Linking
from ....schemas.errors import TextmillError
from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import Ragged, look_up
from ..knowledge.base import KnowledgeBase
from ..words.orthography import Orthography
from ..words.splitter import Splitter
from .aliases import Aliases, spell_ranges
from .atoms import WITH_CLITICS, Atoms, mark_inner
from .dates import find_dates
from .matching import Candidates, are_in_capitals, candidates_of, find_aliases, linked_keys, runs_on
from .normal_text import NormalText
from .profiles import Profiles, score_contexts
from .spans import Spans
from .stems import Stems, narrow_to_stems

SETTINGS = "linker.json"
# The table's name says by which orthography its keys were made. If the settings said so, every
# linker would have other bytes than 0.1.0 stored, and the models that rest on it be trained again.
ALIASES, LEGACY_ALIASES = "caseless-aliases", "aliases"
CONTEXT_WEIGHT = 0.25  # words are not independent, so their evidence counts for less than it says
ELSEWHERE = 2.0  # is added to the logit of an entity that the same text surely mentions
BY_CHANCE = 0.5  # what the context gives any candidate, and so must give none of them too
RUNNING_ON = 0.4  # the chance that a familiar word beside another capital is a name of its own

# Given texts, mentions in them and their candidates, a logit for each candidate.
Reranker = Callable[[pa.Array, Spans, Ragged], np.ndarray]


@dataclass(frozen=True)
class Terms:
    """All that a linker is told."""

    linking: Linking
    language: str
    normalize: str
    words: Splitter

    @property
    def cased(self) -> bool:
        return self.linking.case != "ignore"

    @property
    def any_capitals(self) -> bool:
        """Whether a name that keeps its case is also linked all in capitals."""
        return self.linking.case == "auto" and self.words.orthography is not Orthography.LEGACY

    def atoms_of(self, texts: pa.Array) -> Atoms:
        """With the edges of the words that no spaces divide."""
        atoms = Atoms.of(texts, self.words.orthography, self.cased)
        mark_inner(atoms, texts, self.words)
        return atoms

    def drop_clitics(
        self, atoms: Atoms, texts: pa.Array, given: Spans, aliases: Aliases | None
    ) -> None:
        if (atoms.flags & WITH_CLITICS).any():
            stems = Stems.of(atoms, texts, self.language, self.words.orthography)
            narrow_to_stems(atoms, stems, given, aliases, self.cased)

    def dump(self) -> str:
        fields = asdict(self) | {"linking": self.linking.model_dump()}
        if self.words.orthography is Orthography.UNICODE:
            del fields["words"]["orthography"]
        return orjson.dumps(fields).decode()

    @classmethod
    def read(cls, linker: Part) -> "Terms":
        fields = orjson.loads(linker.files[SETTINGS].local().read_bytes())
        usual = {"orthography": Orthography.UNICODE} if ALIASES in linker.files else {}
        words = Splitter.read(usual | fields["words"])
        return cls(**fields | {"linking": Linking(**fields["linking"]), "words": words})


class Link(NamedTuple):
    """A mention. `entity` is an id, and None unless `kind` is link, given or alias."""

    char_start: int
    char_end: int
    text: str
    entity: str | None
    name: str | None
    kind: str
    confidence: float
    candidates: dict[str, float]  # ids, with their priors


class Linker:
    def __init__(self, part: Part, reranker: Reranker | None = None):
        self.terms = Terms.read(part)
        self.base, self.reranker = KnowledgeBase(part).opened(), reranker
        aliases = ALIASES if ALIASES in part.files else LEGACY_ALIASES
        self._aliases = Aliases.of(*map(part.table, (aliases, "sieve", "barred")))
        self._profiles = Profiles.of(part.table("profiles"))

    def link(self, text: str) -> list[Link]:
        """The mentions of a text, in order. Their places count its characters as it was given."""
        return describe(self.read([text]), self.base, lambda _: text)

    def read(self, texts: Sequence[str]) -> pa.Table:
        """Rows of `LINKED`, for texts that may not be normalised yet."""
        try:
            normal = NormalText(texts, self.terms.normalize)
        except UnicodeError:
            raise TextmillError("The text is not valid Unicode. Check its encoding.") from None
        return normal.restore(self.find(normal.texts))

    def find(
        self,
        texts: pa.Array,
        given: Spans | None = None,
        matched: np.ndarray | None = None,
        names: Spans | None = None,
    ) -> pa.Table:
        """Rows of `LINKED`. Aliases are looked for in the texts that are `matched`, or in all.

        Where spans overlap, the `given` come first, then aliases, dates and a tagger's `names`.
        But an alias gives way to a longer date or name around it.
        """
        atoms, how = self.terms.atoms_of(texts), self.terms.linking
        given, names = ((spans or Spans.of()).moved(atoms.firsts) for spans in (given, names))
        self.terms.drop_clitics(atoms, texts, given, self._aliases)
        dates = find_dates(atoms) if how.dates else Spans.of()
        linked = linked_keys(given.text, spell_ranges(atoms, *atoms.within(*given[1:3]))[0])
        any_capitals = self.terms.any_capitals
        firsts, lasts, _, familiar = find_aliases(
            atoms, self._aliases, np.sort(linked), any_capitals
        )
        starts, ends = atoms.start[firsts], atoms.end[lasts - 1]
        found = Spans.unlinked(atoms.text_at(starts), starts, ends, Mention.ALIAS)
        is_heading = are_in_capitals(atoms, firsts, lasts) & any_capitals
        doubted = starts[runs_on(atoms, firsts, lasts, familiar > 0) & ~is_heading]
        beaten = found.meet(given) | found.meet(dates, True) | found.meet(names, True)
        spans = given
        for more in (found.where(~beaten & (matched is None or matched[found.text])), dates, names):
            spans = Spans.joined([spans, more.where(~more.meet(spans))])

        firsts, lasts = atoms.within(spans.start, spans.end)
        ranges = firsts, np.where(spans.kind > Mention.ALIAS, firsts, lasts)
        options = candidates_of(atoms, self._aliases, ranges, spans.entity, how, any_capitals)
        is_doubted = look_up(doubted, spans.start)[1]
        spans, confidence = self._choose(texts, atoms, spans, ranges, options, is_doubted)
        spans, priors = spans.moved(-atoms.firsts), Ragged(options.entities.offsets, options.priors)
        columns = [*spans, options.entities.as_lists(), priors.as_lists(), confidence]
        return pa.table(columns, tables.LINKED.names).cast(tables.LINKED)

    def _choose(
        self,
        texts: pa.Array,
        atoms: Atoms,
        spans: Spans,
        ranges: tuple[np.ndarray, np.ndarray],
        options: Candidates,
        is_doubted: np.ndarray,
    ) -> tuple[Spans, np.ndarray]:
        """A softmax over each alias's candidates, and over none of them."""
        (offsets, entities), sizes, how = options.entities, options.entities.lengths, self.terms
        owners, is_open = np.arange(len(sizes)).repeat(sizes), spans.kind == Mention.ALIAS
        nothing = (1 - np.bincount(owners, options.priors, len(sizes))).clip(1e-9)
        logits, is_known = np.log(options.priors, dtype=np.float64), np.zeros(len(owners), np.bool_)
        if how.linking.rerank != "prior":
            has_rivals = is_open & ((sizes > 1) | (nothing > 0.01))
            if self.reranker:
                logits += self._rerank(texts, spans.moved(-atoms.firsts), options.entities, is_open)
            else:
                where = spans.text, *ranges, options.entities, np.flatnonzero(has_rivals)
                scores = CONTEXT_WEIGHT * score_contexts(atoms, self._profiles, *where)
                logits += scores - np.minimum(BY_CHANCE, _highest(scores, offsets))[owners]
            asked, in_text = (has_rivals | is_doubted)[owners], spans.text[owners] << 32 | entities
            is_sure = (is_open[owners] & ~asked) | (entities == spans.entity[owners])
            is_known[asked] = look_up(np.unique(in_text[is_sure]), in_text[asked])[1]
            logits += ELSEWHERE * is_known

        highest = _highest(logits, offsets)
        totals = np.bincount(owners, np.exp(logits - highest[owners]), len(sizes))
        confidence = np.where(sizes > 0, 1 / (totals + nothing * np.exp(-highest)), 0)
        best, tops = np.full(len(sizes), NO_ENTITY), np.flatnonzero(logits == highest[owners])[::-1]
        best[owners[tops]] = entities[tops]
        is_doubted[owners[tops[is_known[tops]]]] = False
        confidence[is_doubted] *= RUNNING_ON
        links = is_open & (confidence >= how.linking.min_confidence - 1e-5) & (sizes > 0)
        kinds = np.where(
            is_open & ~links, np.where(sizes, Mention.UNSURE, Mention.NAME), spans.kind
        )
        chosen = spans._replace(entity=np.where(links, best, spans.entity), kind=kinds)
        return chosen, np.where(is_open, confidence, 1).astype(np.float32)

    def _rerank(
        self, texts: pa.Array, spans: Spans, options: Ragged, is_open: np.ndarray
    ) -> np.ndarray:
        assert self.reranker
        asked, logits = is_open & (options.lengths > 1), np.zeros(len(options.values))
        own = Ragged.of(options.as_lists().filter(asked))
        logits[asked.repeat(options.lengths)] = self.reranker(texts, spans.where(asked), own)
        return logits


def _highest(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Of each row, or 0 for an empty one."""
    highest, filled = np.zeros(len(offsets) - 1), np.flatnonzero(np.diff(offsets))
    highest[filled] = np.maximum.reduceat(values, offsets[filled]) if len(filled) else 0
    return highest


def describe(linked: pa.Table, base: KnowledgeBase, text_of: Callable[[int], str]) -> list[Link]:
    """Rows of `LINKED` in words."""
    rows: list[Any] = linked.to_pylist()
    entities = sorted({entity for row in rows for entity in row["candidates"]})
    known = dict(
        zip(entities, base.take(np.array(entities), "id", "name").to_pylist(), strict=True)
    )
    return [
        Link(
            row["char_start"],
            row["char_end"],
            text_of(row["document"])[row["char_start"] : row["char_end"]],
            known.get(row["entity"], {}).get("id"),
            known.get(row["entity"], {}).get("name"),
            Mention(row["kind"]).name.lower(),
            row["confidence"],
            {known[e]["id"]: p for e, p in zip(row["candidates"], row["priors"], strict=True)},
        )
        for row in rows
    ]

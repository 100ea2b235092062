"""The linker, which finds the mentions in raw text and needs no more than its own files."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from ....schemas.arrow import knowledge_tables as tables
from ....schemas.arrow.knowledge_tables import NO_ENTITY, MentionKind
from ....schemas.config.knowledge import LinkerSettings
from ....schemas.errors import TextmillError
from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import Ragged, look_up
from ..knowledge.base import KnowledgeBase
from ..words.orthography import Orthography
from ..words.splitter import Splitter
from .aliases import Aliases, hash_ranges
from .atoms import WITH_CLITICS, AtomRanges, Atoms, mark_inner
from .candidates import Candidates, candidates_of
from .capitals import are_in_capitals, are_in_longer_names
from .dates import find_dates
from .matching import find_aliases, linked_keys
from .normal_text import NormalizedTexts
from .profiles import Profiles, score_contexts
from .spans import MentionSpans
from .stems import Stems, narrow_to_stems

SETTINGS = "linker.json"
# The table's name says by which orthography its keys were made. If the settings said so, every
# linker would have other bytes than 0.1.0 stored, and the models that rest on it be trained again.
ALIASES = "caseless-aliases"
LEGACY_ALIASES = "aliases"

CONTEXT_WEIGHT = 0.25  # Words are not independent, so their summed evidence is discounted.
CONTEXT_BASELINE = 0.5  # The context gives any candidate this much, so "no entity" gets it too.
COHERENCE_BONUS = 2.0  # added to the logit of an entity that the same text surely mentions
NAME_PART_PROBABILITY = 0.4  # that a familiar word beside another capital is a name of its own

# Given texts, mentions in them and their candidates, returns a logit for each candidate.
Reranker = Callable[[pa.Array, MentionSpans, Ragged], np.ndarray]


@dataclass(frozen=True)
class LinkerConfig:
    """All the settings of a linker, which are stored with it."""

    linking: LinkerSettings
    language: str
    normalize: str
    words: Splitter

    @property
    def cased(self) -> bool:
        return self.linking.case != "ignore"

    @property
    def any_capitals(self) -> bool:
        """Whether a case-sensitive name is also linked where it is written all in capitals."""
        return self.linking.case == "auto" and self.words.orthography is not Orthography.LEGACY

    def atoms_of(self, texts: pa.Array) -> Atoms:
        """Splits texts into atoms, and marks the word edges in scripts without spaces."""
        atoms = Atoms.of(texts, self.words.orthography, self.cased)
        mark_inner(atoms, texts, self.words)
        return atoms

    def drop_clitics(
        self, atoms: Atoms, texts: pa.Array, annotated: MentionSpans, aliases: Aliases | None
    ) -> None:
        if (atoms.flags & WITH_CLITICS).any():
            stems = Stems.of(atoms, texts, self.language, self.words.orthography)
            narrow_to_stems(atoms, stems, annotated, aliases, self.cased)

    def dump(self) -> str:
        fields = asdict(self) | {"linking": self.linking.model_dump()}
        if self.words.orthography is Orthography.UNICODE:
            del fields["words"]["orthography"]
        return orjson.dumps(fields).decode()

    @classmethod
    def read(cls, linker: Part) -> "LinkerConfig":
        fields = orjson.loads(linker.files[SETTINGS].local().read_bytes())
        if ALIASES in linker.files:
            fields["words"].setdefault("orthography", Orthography.UNICODE)
        return cls(
            linking=LinkerSettings(**fields["linking"]),
            language=fields["language"],
            normalize=fields["normalize"],
            words=Splitter.read(fields["words"]),
        )


class LinkedMention(NamedTuple):
    """A mention. `entity` is an id, and None unless `kind` is link, given or alias."""

    char_start: int
    char_end: int
    text: str
    entity: str | None
    name: str | None
    kind: str
    confidence: float
    candidates: dict[str, float]  # the prior of each entity id


class _Detected(NamedTuple):
    """Mentions whose entities are not chosen yet. Offsets count through all texts."""

    spans: MentionSpans
    ranges: AtomRanges  # empty for a span that can have no entity
    candidates: Candidates
    in_longer_name: np.ndarray

    @property
    def is_alias(self) -> np.ndarray:
        return self.spans.kind == MentionKind.ALIAS


class Linker:
    def __init__(self, part: Part, reranker: Reranker | None = None):
        self.terms = LinkerConfig.read(part)
        self.base = KnowledgeBase(part).opened()
        self.reranker = reranker
        alias_table = part.table(ALIASES if ALIASES in part.files else LEGACY_ALIASES)
        self._aliases = Aliases.of(alias_table, part.table("sieve"), part.table("barred"))
        self._profiles = Profiles.of(part.table("profiles"))

    def link(self, text: str) -> list[LinkedMention]:
        """The mentions of a text, in order. Their offsets count its characters as it was given."""
        return describe_mentions(self.read([text]), self.base, lambda _: text)

    def read(self, texts: Sequence[str]) -> pa.Table:
        """Returns rows of `LINKED`, for texts that may not be normalised yet."""
        try:
            normalized = NormalizedTexts(texts, self.terms.normalize)
        except UnicodeError:
            raise TextmillError("The text is not valid Unicode. Check its encoding.") from None
        return normalized.restore_offsets(self.find(normalized.texts))

    def find(
        self,
        texts: pa.Array,
        annotated: MentionSpans | None = None,
        is_searched: np.ndarray | None = None,
        tagged_names: MentionSpans | None = None,
    ) -> pa.Table:
        """Returns rows of `LINKED`. Aliases are matched in the texts that `is_searched` flags.

        By default that is all of them. Where spans overlap, annotated mentions come first, then
        aliases, dates and tagged names. But an alias gives way to a longer date or name around it.
        """
        atoms = self.terms.atoms_of(texts)
        annotated = (annotated or MentionSpans.of()).shifted(atoms.firsts)
        tagged_names = (tagged_names or MentionSpans.of()).shifted(atoms.firsts)
        self.terms.drop_clitics(atoms, texts, annotated, self._aliases)

        detected = self._detect(atoms, annotated, is_searched, tagged_names)
        spans, confidence = self._disambiguate(texts, atoms, detected)

        entities, priors = detected.candidates
        columns = [
            *spans.shifted(-atoms.firsts),
            entities.as_lists(),
            Ragged(entities.offsets, priors).as_lists(),
            confidence,
        ]
        return pa.table(columns, tables.LINKED.names).cast(tables.LINKED)

    def _detect(
        self,
        atoms: Atoms,
        annotated: MentionSpans,
        is_searched: np.ndarray | None,
        tagged_names: MentionSpans,
    ) -> _Detected:
        settings = self.terms.linking
        dates = find_dates(atoms) if settings.dates else MentionSpans.of()
        matches, starts_in_longer_names = self._match_aliases(atoms, annotated)
        is_kept = ~(
            matches.overlaps(annotated)
            | matches.lies_within(dates)
            | matches.lies_within(tagged_names)
        )
        if is_searched is not None:
            is_kept &= is_searched[matches.text]
        spans = annotated
        for additions in (matches.where(is_kept), dates, tagged_names):
            spans = MentionSpans.joined([spans, additions.where(~additions.overlaps(spans))])

        firsts, lasts = atoms.within(spans.start, spans.end)
        ranges = (firsts, np.where(spans.kind > MentionKind.ALIAS, firsts, lasts))
        candidates = candidates_of(
            atoms, self._aliases, ranges, spans.entity, settings, self.terms.any_capitals
        )
        _, in_longer_name = look_up(starts_in_longer_names, spans.start)
        return _Detected(spans, ranges, candidates, in_longer_name)

    def _match_aliases(
        self, atoms: Atoms, annotated: MentionSpans
    ) -> tuple[MentionSpans, np.ndarray]:
        """Also returns the starts of the matches that may be only part of a longer name."""
        annotated_keys = hash_ranges(atoms, *atoms.within(annotated.start, annotated.end)).keys
        linked = np.sort(linked_keys(annotated.text, annotated_keys))
        any_capitals = self.terms.any_capitals
        firsts, lasts, _, familiar = find_aliases(atoms, self._aliases, linked, any_capitals)
        starts, ends = atoms.start[firsts], atoms.end[lasts - 1]
        matches = MentionSpans.unlinked(atoms.text_at(starts), starts, ends, MentionKind.ALIAS)

        in_longer_name = are_in_longer_names(atoms, firsts, lasts, familiar > 0)
        if any_capitals:  # In a heading, a neighbour's capitals mean nothing.
            in_longer_name &= ~are_in_capitals(atoms, firsts, lasts)
        return matches, starts[in_longer_name]

    def _disambiguate(
        self, texts: pa.Array, atoms: Atoms, detected: _Detected
    ) -> tuple[MentionSpans, np.ndarray]:
        """Takes a softmax over each alias's candidates and "no entity", and links the best.

        Returns the spans with their entities, and the confidence of each.
        """
        spans, _, candidates, in_longer_name = detected
        offsets, entities = candidates.entities
        has_candidates = candidates.entities.lengths > 0
        owners = candidates.mention_indices()
        count = len(spans.start)
        nil_priors = (1 - np.bincount(owners, candidates.priors, count)).clip(1e-9)

        logits = np.log(candidates.priors, dtype=np.float64)
        is_mentioned_elsewhere = np.zeros(len(entities), np.bool_)
        if self.terms.linking.rerank != "prior":
            has_rivals = (candidates.entities.lengths > 1) | (nil_priors > 0.01)
            is_ambiguous = detected.is_alias & has_rivals
            if self.reranker:
                logits += _reranker_logits(self.reranker, texts, atoms, detected)
            else:
                logits += _context_logits(self._profiles, atoms, detected, is_ambiguous)
            is_mentioned_elsewhere = _mentioned_elsewhere(detected, is_ambiguous | in_longer_name)
            logits[is_mentioned_elsewhere] += COHERENCE_BONUS

        max_logits = _row_maxima(logits, offsets)
        totals = np.bincount(owners, np.exp(logits - max_logits[owners]), count)
        confidence = np.where(has_candidates, 1 / (totals + nil_priors * np.exp(-max_logits)), 0)

        # These are reversed so that the first of equally good candidates is written last.
        winners = np.flatnonzero(logits == max_logits[owners])[::-1]
        best_entities = np.full(count, NO_ENTITY)
        best_entities[owners[winners]] = entities[winners]
        is_doubtful = in_longer_name.copy()
        is_doubtful[owners[winners[is_mentioned_elsewhere[winners]]]] = False
        confidence[is_doubtful] *= NAME_PART_PROBABILITY

        is_alias = detected.is_alias
        is_confident = confidence >= self.terms.linking.min_confidence - 1e-5
        is_linked = is_alias & has_candidates & is_confident
        unlinked_kinds = np.where(has_candidates, MentionKind.UNSURE, MentionKind.NAME)
        chosen = spans._replace(
            entity=np.where(is_linked, best_entities, spans.entity),
            kind=np.where(is_alias & ~is_linked, unlinked_kinds, spans.kind),
        )
        return chosen, np.where(is_alias, confidence, 1).astype(np.float32)


def _reranker_logits(
    reranker: Reranker, texts: pa.Array, atoms: Atoms, detected: _Detected
) -> np.ndarray:
    """The reranker sees only the aliases with several candidates. Other candidates get 0."""
    entities = detected.candidates.entities
    is_reranked = detected.is_alias & (entities.lengths > 1)
    spans = detected.spans.shifted(-atoms.firsts).where(is_reranked)
    reranked_entities = Ragged.of(entities.as_lists().filter(is_reranked))
    logits = np.zeros(len(entities.values))
    logits[is_reranked.repeat(entities.lengths)] = reranker(texts, spans, reranked_entities)
    return logits


def _context_logits(
    profiles: Profiles, atoms: Atoms, detected: _Detected, is_ambiguous: np.ndarray
) -> np.ndarray:
    entities = detected.candidates.entities
    scores = CONTEXT_WEIGHT * score_contexts(
        atoms, profiles, detected.spans.text, detected.ranges, entities, is_ambiguous
    )
    baselines = np.minimum(CONTEXT_BASELINE, _row_maxima(scores, entities.offsets))
    return scores - baselines[detected.candidates.mention_indices()]


def _mentioned_elsewhere(detected: _Detected, is_uncertain: np.ndarray) -> np.ndarray:
    """Flags each candidate of an uncertain mention that a certain one in the same text names."""
    spans = detected.spans
    entities = detected.candidates.entities.values
    owners = detected.candidates.mention_indices()
    text_and_entity = spans.text[owners] << 32 | entities

    of_uncertain = is_uncertain[owners]
    is_certain = (detected.is_alias[owners] & ~of_uncertain) | (entities == spans.entity[owners])
    _, is_named = look_up(np.unique(text_and_entity[is_certain]), text_and_entity[of_uncertain])
    flags = np.zeros(len(entities), np.bool_)
    flags[of_uncertain] = is_named
    return flags


def _row_maxima(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """An empty row gets 0."""
    maxima = np.zeros(len(offsets) - 1)
    filled = np.flatnonzero(np.diff(offsets))
    if len(filled):
        maxima[filled] = np.maximum.reduceat(values, offsets[filled])
    return maxima


def describe_mentions(
    linked: pa.Table, base: KnowledgeBase, text_of: Callable[[int], str]
) -> list[LinkedMention]:
    """Turns rows of `LINKED` into links with their texts, and their entities' ids and names."""
    rows = linked.to_pylist()
    entities = sorted({entity for row in rows for entity in row["candidates"]})
    records = base.take(np.array(entities), "id", "name")
    ids = dict(zip(entities, records["id"].to_pylist(), strict=True))
    names = dict(zip(entities, records["name"].to_pylist(), strict=True))
    return [
        LinkedMention(
            char_start=row["char_start"],
            char_end=row["char_end"],
            text=text_of(row["document"])[row["char_start"] : row["char_end"]],
            entity=ids.get(row["entity"]),
            name=names.get(row["entity"]),
            kind=MentionKind(row["kind"]).name.lower(),
            confidence=row["confidence"],
            candidates={
                ids[entity]: prior
                for entity, prior in zip(row["candidates"], row["priors"], strict=True)
            },
        )
        for row in rows
    ]

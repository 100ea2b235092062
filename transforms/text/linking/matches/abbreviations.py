"""Links the abbreviations that a document defines. A definition holds for its whole document."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .....schemas.arrow.knowledge_tables import NO_ENTITY, MentionKind
from ...knowledge.base import KnowledgeBase
from ..config import LinkerConfig
from ..spans import MentionSpans, with_spans
from ..table.common_aliases import ORDINARY_WORD
from ..words.atoms import BIN_BITS, LETTERED, Atoms, is_any_of
from ..words.common_words import common_words
from ..words.folding import concatenated
from .short_forms import (
    IN_BRACKETS,
    MAX_LONG_FORM,
    SHORT_FORM,
    WORD,
    has_initials_of,
    has_letters_of,
    is_made_of_initials,
    long_form_start,
    singular,
)

MAX_TITLE_CASE_SHORT_FORM = 4  # characters, as in `Dmd`
MIN_SHARED_WORDS = 0.6  # the share that a long form needs with a name, to stand for its entity
_MARGIN = 20  # characters that hold a short form and its brackets
_BEFORE_BRACKETS = re.compile(rf"(?<!\S)({SHORT_FORM})\s*\(\s*$")


class _Definition(NamedTuple):
    short_form: str
    long_form: str
    is_mention: bool  # whether the mention beside it is the long form, and not the short one
    extra_characters: int = 0  # of the long form, before that mention


class _Use(NamedTuple):
    document: int
    start: int
    end: int
    row: int  # of the mention whose entity it takes, or -1 if it names nothing in the table


def link_abbreviations(
    linked: pa.Table,
    texts: pa.Array,
    atoms: Atoms,
    is_searched: np.ndarray,
    base: KnowledgeBase,
    config: LinkerConfig,
) -> pa.Table:
    """Gives each use of a defined short form the row of its long form, or takes its link away.

    Offsets count through all texts.
    """
    spans = MentionSpans.of(linked)
    is_open = is_searched[spans.text] & (spans.kind <= MentionKind.UNSURE)
    rows = np.flatnonzero(is_open & _may_be_in_definitions(atoms, spans))
    if not len(rows):
        return linked
    text = concatenated(texts)
    firsts = atoms.firsts.tolist()
    _, lasts = atoms.within(spans.start[rows], spans.end[rows])
    zipf = common_words(config.language).zipf_of(atoms.key.take(lasts + 1, mode="clip"))

    banned = {name.casefold() for name in config.linking.never_link}
    meanings: dict[tuple[int, str], int] = {}  # the row for each document's short form
    long_starts: dict[int, int] = {}  # by row, where the long form starts that a mention only ends
    mentions = zip(rows.tolist(), spans.where(rows).tuples(), zipf >= ORDINARY_WORD, strict=True)
    for row, (document, start, end), is_before_known_word in mentions:
        offset = max(firsts[document], start - MAX_LONG_FORM)
        window = text[offset : min(firsts[document + 1], end + _MARGIN)]
        for definition in _definitions(window, start - offset, end - offset, is_before_known_word):
            short_form, long_form, is_mention, extra_characters = definition
            if (document, short_form) in meanings or short_form.casefold() in banned:
                continue
            if is_mention or not _may_name(base, spans.entity[row], short_form, long_form):
                meanings[document, short_form] = row if is_mention else -1
            if extra_characters and spans.kind[row] == MentionKind.ALIAS:
                long_starts[row] = start - extra_characters
    uses = list(_find_uses(text, atoms, meanings, config))
    return _apply(_widen(linked, long_starts), uses) if uses else linked


def _may_be_in_definitions(atoms: Atoms, spans: MentionSpans) -> np.ndarray:
    """A quick test that spares nearly all other mentions a look at their characters."""
    firsts, lasts = atoms.within(spans.start, spans.end)
    if not len(firsts) or not len(atoms.key):
        return np.zeros(len(firsts), np.bool_)

    def is_bracket(indices: np.ndarray) -> np.ndarray:
        return is_any_of(atoms.key.take(indices, mode="clip"), ("(", "["))

    def may_be_short_form(indices: np.ndarray) -> np.ndarray:
        indices = indices.clip(0, len(atoms.key) - 1)
        is_brief = atoms.end[indices] - atoms.start[indices] <= MAX_TITLE_CASE_SHORT_FORM
        return (atoms.capitals[indices] > 1) | is_brief

    is_long_form = is_bracket(lasts) & may_be_short_form(lasts + 1)
    is_long_form &= atoms.flags.take(lasts + 1, mode="clip") & LETTERED > 0
    is_inside = is_bracket(firsts - 1)
    is_inside[is_inside] = may_be_short_form(firsts[is_inside]) | may_be_short_form(
        firsts[is_inside] - 2
    )
    return is_long_form | is_inside


def _definitions(
    text: str, start: int, end: int, is_before_known_word: bool
) -> Iterator[_Definition]:
    """The definitions that a mention takes part in, as the long form or as the short one.

    Letters are often found by chance, so only initials count against a match. The same holds for a
    short form that the language knows, as in `Carol Tome (CEO)`.
    """
    mention = text[start:end]
    if match := IN_BRACKETS.match(text, end):
        short_form = singular(match[1])
        long_start = long_form_start(text, end, short_form)
        if long_start is not None and long_start < start:
            long_start = long_start if has_initials_of(short_form, text[long_start:end]) else None
        if long_start is None and has_letters_of(short_form, mention):
            long_start = start
        if long_start is not None:
            long_form = text[long_start:end]
            if not is_before_known_word or is_made_of_initials(short_form, long_form):
                yield _Definition(short_form, long_form, True, max(0, start - long_start))
    if not text[end:].lstrip().startswith((")", "]", ";", ",")):
        return
    before = _BEFORE_BRACKETS.search(text, max(0, start - _MARGIN), start)
    if before and long_form_start(mention, len(mention), before[1]) == 0:
        yield _Definition(singular(before[1]), mention, is_mention=True)
    elif text[:start].rstrip().endswith(("(", "[")) and re.fullmatch(SHORT_FORM, mention):
        long_end = len(text[:start].rstrip()[:-1].rstrip())
        long_start = long_form_start(text, long_end, mention)
        if long_start is None:
            return
        long_form = text[long_start:long_end]
        if has_initials_of(mention, long_form) or is_made_of_initials(singular(mention), long_form):
            yield _Definition(singular(mention), long_form, is_mention=False)


def _find_uses(
    text: str, atoms: Atoms, meanings: dict[tuple[int, str], int], config: LinkerConfig
) -> Iterator[_Use]:
    """Where a short form or its plural is a whole word. Only atoms that may start one are read."""
    forms = [
        (document, short + ending, row)
        for (document, short), row in meanings.items()
        for ending in ("s", "")
    ]
    form_atoms = Atoms.of(
        pa.array([form for _, form, _ in forms], pa.large_string()), config.words.orthography
    )
    first_bins = form_atoms.bin[form_atoms.offsets[:-1]]
    forms_by_bin = defaultdict(list)
    for bin, (document, form, row) in zip(first_bins.tolist(), forms, strict=True):
        forms_by_bin[document, bin].append((form, row))
    is_first_bin = np.zeros(1 << BIN_BITS, np.bool_)
    is_first_bin[first_bins] = True

    found = np.flatnonzero(is_first_bin[atoms.bin])
    starts = atoms.start[found]
    documents = atoms.text_at(starts)
    limits = atoms.firsts[documents + 1].tolist()
    places = zip(
        documents.tolist(), atoms.bin[found].tolist(), starts.tolist(), limits, strict=True
    )
    for document, bin, start, limit in places:
        for form, row in forms_by_bin.get((document, bin), ()):
            end = start + len(form)
            if text.startswith(form, start, limit) and (end == limit or _ends_word(text[end])):
                yield _Use(document, start, end, row)


def _ends_word(character: str) -> bool:
    """Thai and the scripts after it may follow a Latin word without a space."""
    return character != "_" and not (character.isalnum() and character < "\u0e00")


def _may_name(base: KnowledgeBase, entity: int, short_form: str, long_form: str) -> bool:
    """Whether the table's entity for a short form can be what the document defines it as.

    It can if the long form is close to one of its names, or if the table does not spell it out.
    """
    if entity < 0:
        return False
    names = base.names_of(entity)
    if short_form in (names[0], *WORD.findall(names[0])):
        return True
    words = _word_starts(long_form)
    return any(
        len(words & name) >= MIN_SHARED_WORDS * max(len(words), len(name))
        for name in map(_word_starts, names)
    )


def _word_starts(name: str) -> set[str]:
    """Five letters are enough to tell words apart, and leave most endings out."""
    return {word[:5] for word in WORD.findall(name.lower())}


def _widen(linked: pa.Table, long_starts: dict[int, int]) -> pa.Table:
    """A mention that only ends a long form is part of a name that the table lacks."""
    spans = MentionSpans(*(field.copy() for field in MentionSpans.of(linked)))
    rows = np.array(list(long_starts), np.int64)
    previous_ends = np.append(0, spans.end)[rows]
    starts = np.array(list(long_starts.values()), np.int64)
    spans.start[rows] = np.where(starts >= previous_ends, starts, spans.start[rows])
    spans.entity[rows] = NO_ENTITY
    spans.kind[rows] = MentionKind.UNSURE
    return with_spans(linked, spans)


def _apply(linked: pa.Table, uses: list[_Use]) -> pa.Table:
    """A use replaces the linker's own mention of the same span, and gives way to any other."""
    documents, starts, ends, rows = np.array(sorted(uses, key=lambda use: (use.start, -use.end))).T
    found = MentionSpans(documents, starts, ends, rows, np.zeros(len(rows))).without_overlaps()
    spans = MentionSpans.of(linked)
    is_replaced = (spans.kind >= MentionKind.ALIAS) & spans.is_covered_by(found)
    kept = spans.where(~is_replaced)
    found = found.where((found.entity >= 0) & ~found.overlaps(kept))

    sources = spans.where(found.entity)
    kinds = np.maximum(sources.kind, MentionKind.ALIAS)
    copies = with_spans(
        linked.take(found.entity), found._replace(entity=sources.entity, kind=kinds)
    )
    return pa.concat_tables([linked.filter(~is_replaced), copies]).sort_by("char_start")

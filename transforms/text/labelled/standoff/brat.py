"""Reads brat's standoff format, in which NAME.ann annotates the text of NAME.txt.

A `T` line is a mention, and each `N` line that refers to it gives one of its ids.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from .....schemas.storage.paths import Location, locate
from ...offsets import Mark, Offsets
from ...readers.decoding import COMPRESSED_SUFFIXES
from ...readers.registry import suffix_of
from ..files import LabelledFile, Remarks
from ..ids import UNKNOWN_IDS
from ..marks import infer_offsets, trim_mention
from .documents import AnnotatedDocument, AnnotatedMention, place_quoted

_TEXT_BOUND = re.compile(r"(T\S*)\s+(\S+)\s+(\d+ +\d+(?: *; *\d+ +\d+)*)(?:\s(.*))?")
# An id may have spaces only if a tab sets it apart from the entity's name, as in brat's own files.
_NORMALISATION = re.compile(r"N\S*\s+\S+\s+(\S+)\s+([^\t]+(?=\t)|\S+).*")
# These are relations, events, attributes, modifications, notes and equivalences.
_OTHER_ANNOTATION = re.compile(r"([REAM]\S*\d\S*|#\S*|\*)(\s.*)?")


class _TextBound(NamedTuple):
    entity_type: str
    fragments: list[Mark]
    ids: list[str]


def is_annotation_file(path: str | Location) -> bool:
    return suffix_of(locate(path).name) == ".ann"


def text_beside(path: Location) -> Location | None:
    """The text that an .ann file annotates. Either file may be compressed."""
    if not is_annotation_file(path):
        return None
    names = (f"{_stem(path)}.txt{suffix}" for suffix in ("", *sorted(COMPRESSED_SUFFIXES)))
    return next((path.parent / name for name in names if (path.parent / name).is_file()), None)


def without_companions(files: Sequence[Location], remarks: Remarks) -> list[Location]:
    """Leaves out the texts and the configuration of brat's collections, which are not examples."""
    annotated = {(file.parent, _stem(file)) for file in files if is_annotation_file(file)}
    if not annotated:
        return list(files)
    collections = {folder for folder, _ in annotated}
    kept = []
    for file in files:
        suffix = suffix_of(file.name)
        if suffix == ".txt" and file.parent in collections:
            if (file.parent, _stem(file)) not in annotated:
                remarks.count("Left out, texts with no .ann file", str(file))
        elif suffix != ".conf":
            kept.append(file)
    return kept


def read_document(file: LabelledFile) -> AnnotatedDocument:
    text = _read_text(file)
    text_bounds = _parse_annotations(file, text) if file.labelled else []
    offsets = infer_offsets(file, [mark for bound in text_bounds for mark in bound.fragments])
    mentions = [_place_mention(file, text, bound, offsets) for bound in text_bounds]
    return AnnotatedDocument(text.rstrip(), mentions, line=0)


def _stem(path: Location) -> str:
    """The name without .ann or .txt, and without the suffix of its compression."""
    return re.sub(r"(?is)(.*)\.(?:ann|txt).*", r"\1", path.name)


def _read_text(file: LabelledFile) -> str:
    """Line ends become LF. If the offsets count CRLF or a byte order mark, the quotes show it."""
    path = locate(file.path)
    text_path = text_beside(path)
    if not text_path:
        raise ValueError(f"there is no {_stem(path)}.txt beside it. Put its text there.")
    lines = file.open_companion(str(text_path)).read_with(lambda text_file: text_file.lines)
    return "".join(f"{line}\n" for line in lines)


def _parse_annotations(file: LabelledFile, text: str) -> list[_TextBound]:
    text_bounds: dict[str, _TextBound] = {}
    references: list[tuple[int, str, str]] = []
    for line in map(str.lstrip, file.iter_lines()):
        if match := _TEXT_BOUND.fullmatch(line):
            name, entity_type, ranges, quote = match.groups("")
            if name in text_bounds:
                raise ValueError(f"there are two mentions called {name}. Renumber one.")
            fragments = _parse_fragments(file, text, ranges, quote)
            text_bounds[name] = _TextBound(entity_type, fragments, ids=[])
        elif match := _NORMALISATION.fullmatch(line):
            target, entity_id = match.groups()
            references.append((file.line, target, entity_id.strip()))
        elif _OTHER_ANNOTATION.fullmatch(line):
            file.count_flaw("Left out, relations, events, attributes and notes")
        elif line:
            raise ValueError(
                f"{line[:50]!r} is not a line of brat's. Write a mention as 'T1<tab>Place 0 "
                "4<tab>Oslo', and its id as 'N1<tab>Reference T1 Wikidata:Q585<tab>Oslo'."
            )

    # A line may refer to a mention that comes after it.
    for line_number, target, entity_id in references:
        file.line = line_number
        if target in text_bounds:
            _, _, local_id = entity_id.partition(":")
            is_unknown = ":" in entity_id and local_id in UNKNOWN_IDS
            text_bounds[target].ids.append(local_id if is_unknown else entity_id)
        elif target.startswith("T"):
            raise ValueError(f"there is no mention {target}. Add it, or take this line out.")
        else:
            file.count_flaw("Left out, ids of events and relations")
    return list(text_bounds.values())


def _parse_fragments(file: LabelledFile, text: str, ranges: str, quote: str) -> list[Mark]:
    """The quote of a discontinuous mention is those of its fragments, with a space between."""
    edges = [tuple(map(int, fragment.split())) for fragment in ranges.split(";")]
    marks = []
    for index, (start, end) in enumerate(edges, 1):
        length = len(quote) if index == len(edges) else end - start
        marks.append(Mark(text, start, end, quote[:length].strip() or None, file.line))
        quote = quote[length + 1 :]
    return marks


def _place_mention(
    file: LabelledFile, text: str, bound: _TextBound, offsets: Offsets
) -> AnnotatedMention:
    """A discontinuous mention becomes one span, which includes the words between its fragments."""
    spans = sorted(place_quoted(file, offsets, mark) for mark in bound.fragments)
    # brat also cuts a mention at each line break, which leaves only white space in the gap.
    if any(text[before[1] : after[0]].strip() for before, after in pairwise(spans)):
        file.count_flaw("Discontinuous mentions, read from their first word to their last")
    start, end = trim_mention(text, (spans[0][0], max(end for _, end in spans)))
    return AnnotatedMention(start, end, bound.entity_type, bound.ids)

"""The source files as they were last seen, and in which batch each one came."""

import os
import sys
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, product
from pathlib import Path
from typing import Any

from ..config.corpus import Corpus, Reading
from ..errors import TextmillError
from ..plugins import is_reference
from ..sources.file_segments import (
    GROWING_SUFFIXES,
    FileSegment,
    content_of,
    follow,
    may_grow,
    still_has,
)
from ..sources.listing import Listing, list_files
from ..storage.atomic import read_json, write_json
from ..storage.paths import Location, Url, at_once, locate
from .artifacts import FORMAT, check_format
from .compaction import pile_up

BUNDLE_BYTES = 4 << 20  # of small files that share a partition. Compressed text grows fourfold
FILE_BYTES = 4 << 10  # that take as long to read as one more file does
MOST_SMALL_GROUPS = 8
MOST_LOGS = 16  # among which one that was rotated is looked for
# An object's time is only good to the second, and the store has its own clock.
TRUSTED_AGE_NS = 60 * 10**9

# Says whether a new or changed file is complete, and is told whether it may go on growing for good.
IsReady = Callable[[Location, bool], bool]


@dataclass(frozen=True)
class Entry:
    """An edit makes a file a member of a new batch. Lines added to it are a piece of their own."""

    stamp: list[int]
    pieces: list[FileSegment]
    unfinished: bool = False  # its last line is not taken yet
    young: bool = False  # an object that could have been replaced without a new stamp
    fault: str = ""  # why it cannot be read as it is now. The pieces are then its last good ones


@dataclass(frozen=True)
class SourceFile:
    """All that decides which documents a file gives, or the share of it that is in one group."""

    path: str
    batch: int  # the last of its group
    pieces: list[FileSegment]
    split: str
    reading: Reading
    origin: str

    @property
    def size(self) -> int:
        return self.pieces[-1].end - self.pieces[0].start


@dataclass(frozen=True)
class UnreadableFile(SourceFile):
    """Its documents come from the workspace, as the file no longer has these pieces."""

    end_line: int  # the first that is in a later group


@dataclass(frozen=True)
class Ledger:
    batches: int
    entries: dict[str, Entry]
    groups: list[list[int]] = field(default_factory=list)  # the first and last of joined batches
    times: dict[str, float] = field(default_factory=dict)  # at which each batch was found
    excluded: list[str] = field(default_factory=list)
    excluded_texts: dict[str, list[str]] = field(default_factory=dict)  # by id, their hashes
    excluded_copies: list[str] = field(default_factory=list)  # the ids of other such documents
    validation: float | None = None  # the share that `auto` has come to
    corpus: dict[str, Any] = field(default_factory=dict)  # so that the sources can be listed again

    @classmethod
    def read(cls, path: Location) -> "Ledger":
        if not path.exists():
            return cls(0, {})
        try:
            check_format(fields := read_json(path), path)
            del fields["format"]
            return cls(**fields | {"entries": {n: _entry(e) for n, e in fields["entries"].items()}})
        except (ValueError, KeyError, TypeError):
            raise TextmillError(f"{path} is damaged. Delete it and run again.") from None

    def write(self, path: Location) -> None:
        entries = {name: vars(entry) for name, entry in self.entries.items()}
        write_json(path, {"format": FORMAT, **vars(self), "entries": entries})

    def scan(
        self, corpus: Corpus, skip: Sequence[Location] = ()
    ) -> tuple["Ledger", list[SourceFile]]:
        """Today's ledger and files."""
        ledger = self.updated(listed := list_files(corpus, skip))
        return ledger, ledger.files(listed)

    def updated(self, listed: Collection[Location], is_ready: IsReady | None = None) -> "Ledger":
        """What is new or changed forms the next batch. `is_ready` makes this a stream's look."""
        each = at_once if any(isinstance(path, Url) for path in listed) else map
        found = zip(listed, each(partial(self._look_at, is_ready=is_ready), listed), strict=True)
        entries = {str(path): entry for path, entry in found if entry}
        entries |= self._renamed(entries) if is_ready else {}
        batches = sorted({piece.batch for entry in entries.values() for piece in entry.pieces})
        times = {str(batch): self.times.get(str(batch)) or time.time() for batch in batches}
        return replace(self, batches=max([self.batches, *batches]), entries=entries, times=times)

    def files(self, listed: Mapping[Location, Listing]) -> list[SourceFile]:
        """In the order in which they came."""
        files: list[SourceFile] = []
        for path, listing in listed.items():
            if not (entry := self.entries.get(str(path))):
                continue
            for group, pieces in self._grouped(entry.pieces, listing.reading):
                if entry.fault:
                    later = (piece.line for piece in entry.pieces if piece.start >= pieces[-1].end)
                    end_line = next(later, sys.maxsize)
                    files.append(UnreadableFile(str(path), group, pieces, *listing, end_line))
                else:
                    files.append(SourceFile(str(path), group, pieces, *listing))
        return sorted(files, key=lambda file: (file.batch, file.pieces[0].batch, file.path))

    def _grouped(
        self, pieces: list[FileSegment], reading: Reading
    ) -> list[tuple[int, list[FileSegment]]]:
        if pieces and is_reference(reading.format):  # a reader of the user's takes the whole file
            return [(self._group_of(pieces[-1].batch), pieces)]
        groups = groupby(pieces, lambda piece: self._group_of(piece.batch))
        return [(group, list(members)) for group, members in groups]

    def having(self, entries: Mapping[str, Entry]) -> "Ledger":
        return replace(self, entries=self.entries | dict(entries))

    def compacted(self, walls: Collection[int]) -> "Ledger":
        """Joins small batches, so that they share partitions. None in `walls` joins the next."""
        sizes: Counter[int] = Counter()
        for piece in (piece for entry in self.entries.values() for piece in entry.pieces):
            sizes[self._group_of(piece.batch)] += piece.end - piece.start + FILE_BYTES
        if sum(size < BUNDLE_BYTES // 2 for size in sizes.values()) <= MOST_SMALL_GROUPS:
            return self
        lasts, firsts = sorted(sizes), {last: first for first, last in self.groups}
        edges = {bisect_left(lasts, wall + 1) for wall in walls}
        piles = pile_up([sizes[last] for last in lasts], 16 * FILE_BYTES, BUNDLE_BYTES, edges)
        spans = ([firsts.get(lasts[p[0]], lasts[p[0]]), lasts[p[-1]]] for p in piles)
        return replace(self, groups=[span for span in spans if span[0] < span[1]])

    def _renamed(self, entries: dict[str, Entry]) -> dict[str, Entry]:
        """Text that has only moved keeps its batches, also in a log that was rotated."""
        firsts = {name: entry.pieces[0] for name, entry in entries.items() if entry.pieces}
        new = [name for name, first in firsts.items() if first.batch > self.batches]
        lost = {
            entry.pieces[0].checksum: (name, entry.pieces)
            for name, entry in self.entries.items()
            if new and entry.pieces and firsts.get(name) != entry.pieces[0]
        }
        moved = {}
        for name in new:
            if len((found := lost.get(firsts[name].checksum, ("", [])))[1]) == 1:
                moved[name] = replace(entries[name], pieces=lost.pop(found[1][0].checksum)[1])
        logs = [name for name in new if name not in moved and name.endswith(GROWING_SUFFIXES)]
        for name, (key, (old, pieces)) in product(logs[:MOST_LOGS], [*lost.items()][:MOST_LOGS]):
            path, size = locate(name), entries[name].stamp[0]
            if name in moved or key not in lost or old == name or size < pieces[-1].end:
                continue
            with suppress(OSError):
                if isinstance(path, Path) and may_grow(path) and still_has(path, pieces):
                    moved[name] = Entry(
                        entries[name].stamp, *follow(path, pieces, size, self.batches + 1)
                    )
                    del lost[key]
        return moved

    def _group_of(self, batch: int) -> int:
        at = bisect_left(self.groups, batch, key=lambda span: span[1])
        return (
            self.groups[at][1] if at < len(self.groups) and self.groups[at][0] <= batch else batch
        )

    def _look_at(self, path: Location, is_ready: IsReady | None) -> Entry | None:
        known = self.entries.get(str(path))
        try:
            stamp = stamp_of(path)
            is_whole = known and not (known.fault or known.unfinished)
            if known and known.stamp == stamp and (is_ready or is_whole) and not known.young:
                return known
            return self._read(path, stamp, known, is_ready)
        except OSError as error:
            fault = f"{path}: cannot read this source: {error.strerror}."
            if not is_ready:
                raise TextmillError(fault) from None
            if isinstance(error, FileNotFoundError):
                return None
            return Entry([], known.pieces if known else [], fault=fault)

    def _read(
        self, path: Location, stamp: list[int], known: Entry | None, is_ready: IsReady | None
    ) -> Entry | None:
        old, size, batch = known.pieces if known else [], stamp[0], self.batches + 1
        if isinstance(path, Path) and (is_ready or len(old) > 1) and may_grow(path):
            pieces, unfinished = follow(path, old, size, batch)
            if is_ready:  # what is being written over is waited for
                is_due = pieces[: len(old)] == old or is_ready(path, True)
                return Entry(stamp, pieces, unfinished) if is_due else known
            if pieces == old and not unfinished:
                return Entry(stamp, old)
        if is_ready and not (known and known.stamp == stamp) and not is_ready(path, False):
            return known
        whole = FileSegment(0, size, 1, content_of(path), batch)
        if len(old) == 1 and old[0].checksum == whole.checksum:
            whole = old[0]
        young = isinstance(path, Url) and time.time_ns() - stamp[1] < TRUSTED_AGE_NS
        return Entry(stamp, [whole], young=young) if size or not is_ready else None


def stamp_of(path: Location) -> list[int]:
    """A file's size and times. Tools that copy one may restore its mtime, but never its ctime."""
    stat = (isinstance(path, Url) and path.listed) or path.stat()
    ctime = [stat.st_ctime_ns] if isinstance(stat, os.stat_result) else []
    return [stat.st_size, stat.st_mtime_ns, *ctime]


def _entry(fields: dict[str, Any]) -> Entry:
    if "pieces" not in fields:  # it was written when a file could have only one
        size, times = fields["size"], fields["changed_ns"]
        return Entry([size, *times], [FileSegment(0, size, 1, fields["checksum"], fields["batch"])])
    return replace(Entry(**fields), pieces=[FileSegment(*piece) for piece in fields["pieces"]])

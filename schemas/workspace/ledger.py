"""The ledger: the source files as they were last seen, and the batch in which each arrived.

A batch here is one increment of ingestion: all that a scan found to be new or changed.
"""

import sys
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from ..config.corpus import Corpus, ReadOptions
from ..errors import TextmillError
from ..plugins import is_reference
from ..sources.file_segments import (
    APPENDABLE_SUFFIXES,
    FileSegment,
    content_id,
    extend_segments,
    may_grow,
    segments_unchanged,
)
from ..sources.listing import FileListing, list_files
from ..storage.atomic import read_json, write_json
from ..storage.paths import Location, Url, locate, map_concurrently
from .artifacts import FORMAT, check_format
from .compaction import merge_into_tiers

# Small files share a partition up to this size. Compressed text grows about fourfold when read.
BUNDLE_BYTES = 4 << 20
# Opening one more file takes as long as reading this many bytes.
FILE_OVERHEAD_BYTES = 4 << 10
# The ledger is compacted once it has more small groups of batches than this.
MAX_SMALL_GROUPS = 8
# At most this many new and vanished files are compared in the search for a rotated log.
MAX_ROTATION_CANDIDATES = 16
# The stamp of an object that is newer than this is not trusted, since its time is only good to the
# second, and the store has its own clock.
TRUSTED_AGE_NS = 60 * 10**9

# Says whether a new or changed file is complete. Its second argument is whether the file is a log,
# which may keep growing for ever.
ReadinessCheck = Callable[[Location, bool], bool]


@dataclass(frozen=True)
class LedgerEntry:
    """The ledger's record of one file.

    An edit moves the file to a new batch. Lines that are appended form a segment of their own.
    """

    stamp: list[int]  # as `stamp_of` returns it, so the size comes first
    pieces: list[FileSegment]  # its segments, in the file's order
    unfinished: bool = False  # its last line is incomplete, and has not been ingested
    young: bool = False  # it is an object so new that it could be replaced with the same stamp
    fault: str = ""  # why it cannot be read now, in which case `pieces` are its last good segments


@dataclass(frozen=True)
class SourceFile:
    """The segments of a file that are in one group of batches, and how to read them."""

    path: str
    batch: int  # the last batch of its group
    pieces: list[FileSegment]
    split: str
    reading: ReadOptions
    origin: str  # the entry of `corpus.sources` whose weight applies, if the sources have weights

    @property
    def size(self) -> int:
        return self.pieces[-1].end - self.pieces[0].start


@dataclass(frozen=True)
class UnreadableFile(SourceFile):
    """A file that no longer has these segments, whose documents come from the workspace."""

    end_line: int  # the first line that is in a later group


class _VanishedFile(NamedTuple):
    """Content that the ledger knew at a path, and that is no longer there."""

    path: str
    segments: list[FileSegment]


@dataclass(frozen=True)
class Ledger:
    """The content of `ledger.json`."""

    batches: int  # the number of the latest batch
    entries: dict[str, LedgerEntry]  # by path
    # The first and the last batch of each run of batches that compaction has merged.
    groups: list[list[int]] = field(default_factory=list)
    times: dict[str, float] = field(default_factory=dict)  # when each batch was found
    excluded: list[str] = field(default_factory=list)  # the ids of the excluded documents
    excluded_texts: dict[str, list[str]] = field(default_factory=dict)  # their texts' hashes, by id
    excluded_copies: list[str] = field(default_factory=list)  # the ids of copies of those texts
    validation: float | None = None  # the share that `validation: auto` has chosen
    # The corpus's settings, so that the sources can be listed again without the recipe.
    corpus: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Location) -> "Ledger":
        if not path.exists():
            return cls(batches=0, entries={})
        try:
            fields = read_json(path)
            check_format(fields, path)
            del fields["format"]
            fields["entries"] = {
                name: _entry_from_json(entry) for name, entry in fields["entries"].items()
            }
            return cls(**fields)
        except (ValueError, KeyError, TypeError):
            raise TextmillError(f"{path} is damaged. Delete it and run again.") from None

    def write(self, path: Location) -> None:
        entries = {name: vars(entry) for name, entry in self.entries.items()}
        write_json(path, {"format": FORMAT, **vars(self), "entries": entries})

    def scan(
        self, corpus: Corpus, skip: Sequence[Location] = ()
    ) -> tuple["Ledger", list[SourceFile]]:
        """Lists the corpus's files, and returns the updated ledger with them."""
        listed = list_files(corpus, skip)
        ledger = self.updated(listed)
        return ledger, ledger.files(listed)

    def updated(
        self, listed: Collection[Location], is_ready: ReadinessCheck | None = None
    ) -> "Ledger":
        """Returns a ledger of these files, in which all that is new or changed is the next batch.

        With `is_ready` the files are treated as a stream: incomplete ones are left for later,
        unreadable ones are recorded and raise no error, and renamed ones keep their batches.
        """
        is_slow = not self.entries or any(isinstance(path, Url) for path in listed)
        map_files = map_concurrently if is_slow else map  # The first scan checksums every file.
        results = map_files(partial(self._current_entry, is_ready=is_ready), listed)
        entries = {str(path): entry for path, entry in zip(listed, results, strict=True) if entry}
        if is_ready:
            entries |= self._renamed_entries(entries)
        batches = sorted({segment.batch for entry in entries.values() for segment in entry.pieces})
        times = {str(batch): self.times.get(str(batch)) or time.time() for batch in batches}
        return replace(self, batches=max([self.batches, *batches]), entries=entries, times=times)

    def files(self, listed: Mapping[Location, FileListing]) -> list[SourceFile]:
        """Returns the listed files that the ledger knows, in the order in which they arrived."""
        files: list[SourceFile] = []
        for path, listing in listed.items():
            entry = self.entries.get(str(path))
            if not entry:
                continue
            for group, segments in self._grouped(entry.pieces, listing.reading):
                if entry.fault:
                    end_line = _first_line_from(entry.pieces, segments[-1].end)
                    files.append(UnreadableFile(str(path), group, segments, *listing, end_line))
                else:
                    files.append(SourceFile(str(path), group, segments, *listing))
        return sorted(files, key=lambda file: (file.batch, file.pieces[0].batch, file.path))

    def with_entries(self, entries: Mapping[str, LedgerEntry]) -> "Ledger":
        """Returns a copy with these entries added or replaced."""
        return replace(self, entries=self.entries | dict(entries))

    def compacted(self, barriers: Collection[int]) -> "Ledger":
        """Merges small batches into groups, so that they share partitions.

        A batch in `barriers` is never merged with a later one.
        """
        group_sizes: Counter[int] = Counter()
        for entry in self.entries.values():
            for segment in entry.pieces:
                size = segment.end - segment.start + FILE_OVERHEAD_BYTES
                group_sizes[self._group_of(segment.batch)] += size
        small_groups = sum(size < BUNDLE_BYTES // 2 for size in group_sizes.values())
        if small_groups <= MAX_SMALL_GROUPS:
            return self

        last_batches = sorted(group_sizes)
        first_batch_of = {last: first for first, last in self.groups}
        tiers = merge_into_tiers(
            [group_sizes[last] for last in last_batches],
            min_size=16 * FILE_OVERHEAD_BYTES,
            max_size=BUNDLE_BYTES,
            barriers={bisect_left(last_batches, barrier + 1) for barrier in barriers},
        )
        groups = []
        for tier in tiers:
            first_group = last_batches[tier[0]]
            first = first_batch_of.get(first_group, first_group)
            last = last_batches[tier[-1]]
            if first < last:
                groups.append([first, last])
        return replace(self, groups=groups)

    def _group_of(self, batch: int) -> int:
        """Returns the last batch of the group that this batch is in, which identifies the group."""
        index = bisect_left(self.groups, batch, key=lambda group: group[1])
        if index < len(self.groups):
            first, last = self.groups[index]
            if first <= batch:
                return last
        return batch

    def _grouped(
        self, segments: list[FileSegment], reading: ReadOptions
    ) -> list[tuple[int, list[FileSegment]]]:
        if segments and is_reference(reading.format):  # a user's reader takes the whole file
            return [(self._group_of(segments[-1].batch), segments)]
        groups = groupby(segments, lambda segment: self._group_of(segment.batch))
        return [(group, list(members)) for group, members in groups]

    def _renamed_entries(self, entries: dict[str, LedgerEntry]) -> dict[str, LedgerEntry]:
        """Returns entries for the new files whose text has only moved, and so keeps its batches."""
        first_segments = {path: entry.pieces[0] for path, entry in entries.items() if entry.pieces}
        new_paths = [path for path, first in first_segments.items() if first.batch > self.batches]
        if not new_paths:
            return {}
        vanished = {
            entry.pieces[0].checksum: _VanishedFile(path, entry.pieces)
            for path, entry in self.entries.items()
            if entry.pieces and first_segments.get(path) != entry.pieces[0]
        }
        renamed = {}
        for path in new_paths:
            checksum = first_segments[path].checksum
            if checksum in vanished and len(vanished[checksum].segments) == 1:
                renamed[path] = replace(entries[path], pieces=vanished.pop(checksum).segments)
        new_logs = {
            path: entries[path]
            for path in new_paths
            if path not in renamed and path.endswith(APPENDABLE_SUFFIXES)
        }
        return renamed | self._rotated_logs(new_logs, list(vanished.values()))

    def _rotated_logs(
        self, new_logs: dict[str, LedgerEntry], vanished: list[_VanishedFile]
    ) -> dict[str, LedgerEntry]:
        """Returns entries for the new logs that start with all segments of a vanished file."""
        candidates = vanished[:MAX_ROTATION_CANDIDATES]
        rotated = {}
        for name in list(new_logs)[:MAX_ROTATION_CANDIDATES]:
            path = locate(name)
            stamp = new_logs[name].stamp
            size = stamp[0]
            for old in candidates:
                if old.path == name or size < old.segments[-1].end:
                    continue
                with suppress(OSError):
                    if (
                        isinstance(path, Path)
                        and may_grow(path)
                        and segments_unchanged(path, old.segments)
                    ):
                        segments, is_unfinished = extend_segments(
                            path, old.segments, size, self.batches + 1
                        )
                        rotated[name] = LedgerEntry(stamp, segments, unfinished=is_unfinished)
                        candidates.remove(old)
                        break
        return rotated

    def _current_entry(self, path: Location, is_ready: ReadinessCheck | None) -> LedgerEntry | None:
        """Returns None for a file that a stream leaves out, as gone, empty or not yet complete."""
        known = self.entries.get(str(path))
        try:
            stamp = stamp_of(path)
            if known and known.stamp == stamp and not known.young:
                is_complete = not (known.fault or known.unfinished)
                if is_ready or is_complete:
                    return known
            return self._read_entry(path, stamp, known, is_ready)
        except OSError as error:
            fault = f"{path}: cannot read this source: {error.strerror}."
            if not is_ready:
                raise TextmillError(fault) from None
            if isinstance(error, FileNotFoundError):
                return None
            return LedgerEntry(stamp=[], pieces=known.pieces if known else [], fault=fault)

    def _read_entry(
        self,
        path: Location,
        stamp: list[int],
        known: LedgerEntry | None,
        is_ready: ReadinessCheck | None,
    ) -> LedgerEntry | None:
        old_segments = known.pieces if known else []
        size = stamp[0]
        batch = self.batches + 1
        if isinstance(path, Path) and (is_ready or len(old_segments) > 1) and may_grow(path):
            segments, is_unfinished = extend_segments(path, old_segments, size, batch)
            if is_ready:
                # Appended lines are taken at once, but a log that is being rewritten is waited for.
                is_only_appended = segments[: len(old_segments)] == old_segments
                if is_only_appended or is_ready(path, True):
                    return LedgerEntry(stamp, segments, unfinished=is_unfinished)
                return known
            if segments == old_segments and not is_unfinished:
                return LedgerEntry(stamp, old_segments)

        has_changed = not known or known.stamp != stamp
        if is_ready and has_changed and not is_ready(path, False):
            return known
        whole_file = FileSegment(start=0, end=size, line=1, checksum=content_id(path), batch=batch)
        if len(old_segments) == 1 and old_segments[0].checksum == whole_file.checksum:
            whole_file = old_segments[0]
        if is_ready and size == 0:
            return None
        is_young = isinstance(path, Url) and time.time_ns() - stamp[1] < TRUSTED_AGE_NS
        return LedgerEntry(stamp, [whole_file], young=is_young)


def stamp_of(path: Location) -> list[int]:
    """Returns a file's size, its mtime and, on a disk, its ctime.

    Tools that copy a file may restore its mtime, but never its ctime.
    """
    if isinstance(path, Url):
        return list(path.listed or path.stat())
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def _first_line_from(segments: list[FileSegment], offset: int) -> int:
    return next((segment.line for segment in segments if segment.start >= offset), sys.maxsize)


def _entry_from_json(fields: dict[str, Any]) -> LedgerEntry:
    if "pieces" not in fields:  # it was written when a file could have only one segment
        size = fields["size"]
        whole_file = FileSegment(
            start=0, end=size, line=1, checksum=fields["checksum"], batch=fields["batch"]
        )
        return LedgerEntry(stamp=[size, *fields["changed_ns"]], pieces=[whole_file])
    segments = [FileSegment(*segment) for segment in fields["pieces"]]
    return replace(LedgerEntry(**fields), pieces=segments)

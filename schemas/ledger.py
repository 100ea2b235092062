"""The source files as they were last seen, and in which batch each one came."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from .artifacts import FORMAT, check_format
from .corpus import Corpus, Reading
from .errors import TextmillError
from .files import checksum, read_json, write_json
from .places import Place, Url, at_once
from .sources import list_files


@dataclass(frozen=True)
class Entry:
    """A file as it was last seen. An edit makes it a member of a new batch."""

    size: int
    checksum: str
    changed_ns: list[int]
    batch: int


@dataclass(frozen=True)
class SourceFile:
    """All that decides which documents a file gives."""

    path: str
    size: int
    checksum: str
    batch: int
    split: str
    reading: Reading
    origin: str


@dataclass(frozen=True)
class Ledger:
    batches: int
    entries: dict[str, Entry]

    @classmethod
    def read(cls, path: Place) -> "Ledger":
        if not path.exists():
            return cls(0, {})
        try:
            fields = read_json(path)
            check_format(fields, path)
            return cls(fields["batches"], {n: Entry(**e) for n, e in fields["entries"].items()})
        except (ValueError, KeyError):
            raise TextmillError(f"{path} is damaged. Delete it and run again.") from None

    def write(self, path: Place) -> None:
        entries = {name: vars(entry) for name, entry in self.entries.items()}
        write_json(path, {"format": FORMAT, "batches": self.batches, "entries": entries})

    def scan(self, corpus: Corpus, skip: Sequence[Place] = ()) -> tuple["Ledger", list[SourceFile]]:
        """Today's ledger and files. What is new or changed forms the next batch."""
        listed = list_files(corpus, skip)
        each = at_once if any(isinstance(path, Url) for path in listed) else map
        entries = dict(zip(map(str, listed), each(self._look_at, listed), strict=True))
        files = [
            SourceFile(path, entry.size, entry.checksum, entry.batch, *how)
            for (path, entry), how in zip(entries.items(), listed.values(), strict=True)
        ]
        batches = max([self.batches, *(entry.batch for entry in entries.values())])
        return Ledger(batches, entries), sorted(files, key=lambda f: (f.batch, f.path))

    def _look_at(self, path: Place) -> Entry:
        known = self.entries.get(str(path))
        try:
            stat, changed_ns = path.stat(), []
            if isinstance(stat, os.stat_result):
                # Tools that copy a file may restore its mtime, but none can restore its ctime.
                changed_ns = [stat.st_mtime_ns, stat.st_ctime_ns]
                if known and (known.size, known.changed_ns) == (stat.st_size, changed_ns):
                    return known
            digest = content_of(path)
        except OSError as error:
            raise TextmillError(f"{path}: cannot read this source: {error.strerror}.") from None
        batch = known.batch if known and known.checksum == digest else self.batches + 1
        return Entry(stat.st_size, digest, changed_ns, batch)


def content_of(source: Place) -> str:
    """A file's checksum, or an object's tag, which costs no download."""
    return source.tag() if isinstance(source, Url) else checksum(source)

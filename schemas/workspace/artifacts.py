"""What a stage makes: immutable files, grouped in parts and listed by a manifest."""

import dataclasses
import json
import logging
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import xxhash
from pydantic import BaseModel

from ..errors import TextmillError
from ..storage import cache
from ..storage.atomic import atomic, checksum, read_json, temporary_name, write_json
from ..storage.paths import Location, Url, at_once, follow, locate, relative

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT = 1
MANIFEST = "manifest.json"
# Among a partition's counters, and not among its stage's: the sum of its training texts' hashes.
TEXT_DIGEST = "text_digest"

# Raise a stage's version when it would write other bytes for the same input.
STAGE_VERSIONS = {
    "documents": 8,
    "entities": 4,
    "tagger": 2,
    "mentions": 4,
    "chunks": 3,
    "words": 4,
    "lines": 3,
    "anchors": 2,
    "ngrams": 1,
    "phrases": 2,
    "cooccurrence": 4,
    "init": 2,
    "tokenizer": 2,
    "shards": 3,
    "lexicon": 1,
    "masks": 4,
    "labels": 3,
}


class _Stamp(NamedTuple):
    size: int
    changed_ns: int
    inode: int


def _stamp(place: Location) -> _Stamp:
    """A tool that writes to a file may restore its mtime, but never its ctime."""
    stat = place.stat()
    if not isinstance(stat, os.stat_result):
        return _Stamp(stat.st_size, stat.st_mtime_ns, 0)
    return _Stamp(stat.st_size, max(stat.st_mtime_ns, stat.st_ctime_ns), stat.st_ino)


@lru_cache(1 << 16)
def _checksum_at(path: Path, stamp: _Stamp) -> str:
    """A process reads a file for this once, for as long as the file keeps its stamp."""
    return checksum(path)


@dataclass(frozen=True)
class File:
    path: str
    size: int
    checksum: str

    @classmethod
    def at(cls, path: Path) -> "File":
        stamp = _stamp(path)
        return cls(str(path), stamp.size, _checksum_at(path, stamp))

    @classmethod
    def write(cls, place: Location, fill: Callable[[Path], object], sync: bool = False) -> "File":
        """`fill` writes to the path that it is given. What goes to a bucket stays in the cache."""
        if isinstance(place, Path):
            with atomic(place, sync) as temporary:
                fill(temporary)
            return cls.at(place)
        cache.make_room()
        temporary = temporary_name(cache.place_of("new"))
        try:
            fill(temporary)
            file = dataclasses.replace(cls.at(temporary), path=str(place))
            place.upload(temporary)
            temporary.replace(cache.place_of(file.checksum))
        finally:
            temporary.unlink(missing_ok=True)
        return file

    def local(self) -> Path:
        """The file itself, or this machine's copy of it. Its content is checked first."""
        if isinstance(place := locate(self.path), Path):
            if self.checksum and not self.has_its_content():
                raise TextmillError(f"{place} is missing or damaged. Run the recipe to mend it.")
            return place
        if not self.cached():
            cache.make_room()
            with atomic(cache.place_of(self.checksum), sync=False) as temporary:
                place.download(temporary)
                if checksum(temporary) != self.checksum:
                    raise TextmillError(f"{place} is damaged. Delete it and run again.")
        return cache.place_of(self.checksum)

    def cached(self) -> Path | None:
        """This machine's copy of a file in a bucket, if it has a sound one."""
        if not (copy := cache.find(self.checksum, self.size)):
            return None
        stamp = _stamp(copy)._replace(changed_ns=0)  # each use of a copy changes its times
        if _checksum_at(copy, stamp) == self.checksum:
            return copy
        _checksum_at.cache_clear()  # the next copy may get the same inode
        copy.unlink(missing_ok=True)
        return None

    def has_its_content(self) -> bool:
        try:
            if (stamp := _stamp(place := locate(self.path))).size != self.size:
                return False
            found = _checksum_at(place, stamp) if isinstance(place, Path) else checksum(place)
        except (FileNotFoundError, NotADirectoryError):
            return False
        if found == self.checksum:
            return True
        logging.getLogger(__name__).warning("%s is damaged, and is not used.", place)
        if isinstance(place, Path):  # a new ctime makes the next run look at it, and so mend it
            with suppress(OSError):
                os.utime(place, ns=((stat := place.stat()).st_atime_ns, stat.st_mtime_ns))
        return False


def _are_intact(files: list[File], listed_ns: int, in_bucket: bool) -> bool:
    """Only files that changed after they were listed are read, such as those of a copied workspace.

    The cache notes that they were sound, so they are read once.
    """
    each = at_once if in_bucket else map
    try:
        stamps = dict(zip(files, each(lambda f: _stamp(locate(f.path)), files), strict=True))
        if any(stamp.size != file.size for file, stamp in stamps.items()):
            return False
        touched = [file for file, stamp in stamps.items() if stamp.changed_ns > listed_ns]
        if not touched:
            return True
        terms = [(file.path, file.checksum, stamps[file]) for file in touched]
        note = cache.folder() / "sound" / fingerprint(terms)
        if os.path.exists(note):  # noqa: PTH110
            return True
        if not all(each(File.has_its_content, touched)):
            return False
    except OSError:
        return False
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.touch()
    return True


@dataclass(frozen=True, order=True)
class Part:
    """One partition or key range of a stage's output: the element that moves through Beam.

    Parts sort by the ledger's batch, then by source and index, so new text comes last. Where
    sources have weights, `origin` is the entry of `corpus.sources` that the text came from.
    """

    batch: int = 0
    source: str = ""
    index: int = 0
    files: dict[str, File] = field(default_factory=dict, compare=False)
    counters: dict[str, int] = field(default_factory=dict, compare=False)
    notes: list[str] = field(default_factory=list, compare=False)
    origin: str = field(default="", compare=False)

    def table(self, name: str) -> "pa.Table":
        """One of this part's Arrow files, memory-mapped."""
        import pyarrow as pa

        with pa.memory_map(str(self.files[name].local())) as source:
            return pa.ipc.open_file(source).read_all()

    def columns(self, name: str, *wanted: str) -> "pa.Table":
        """Some columns of a file. Nothing else is read, so its checksum is not taken."""
        import pyarrow as pa

        file = self.files[name]
        if isinstance(place := locate(file.path), Url):
            place = file.cached() or place
        if isinstance(place, Path):
            with pa.memory_map(str(place)) as source:
                return pa.ipc.open_file(source).read_all().select(wanted)
        with place.random_access() as source:
            fields = list(map(pa.ipc.open_file(source).schema.get_field_index, wanted))
            only = pa.ipc.IpcReadOptions(included_fields=fields)
            return pa.ipc.open_file(source, options=only).read_all()

    def holding(self, files: dict[str, File], /, **counters: int) -> "Part":
        """The part that the next step makes of this one."""
        counters = {name: int(count) for name, count in counters.items()}
        return Part(self.batch, self.source, self.index, files, counters, [], self.origin)

    def only(self, *names: str) -> "Part":
        """A step that is given no more than it reads is not repeated when the rest changes."""
        return self.holding({name: self.files[name] for name in names if name in self.files})


@dataclass(frozen=True)
class Manifest:
    """The list of an artifact's parts. It is written last, so an artifact is whole or absent."""

    stage: str
    key: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    parts: list[Part]
    receipts: list[str] = field(default_factory=list, compare=False)  # of the calls that made it

    @property
    def content(self) -> str:
        """A digest of the files. Later stages depend on this, not on how it came about."""
        return fingerprint([[file.checksum for file in p.files.values()] for p in self.parts])

    @property
    def counters(self) -> dict[str, int]:
        total: Counter[str] = Counter()
        for part in self.parts:
            total.update(part.counters)
        return {name: count for name, count in total.items() if name != TEXT_DIGEST}

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for part in self.parts for note in part.notes))

    def local_files(self) -> dict[str, Path]:
        """Of a model or a checkpoint, on this machine."""
        return {name: file.local() for name, file in self.parts[0].files.items()}

    def having(self, name: str) -> list[Part]:
        return [part for part in self.parts if name in part.files]

    def write(self, path: Location, sync: bool = True) -> None:
        def stored(file: File) -> dict[str, Any]:  # relative, so that a workspace can be moved
            return vars(file) | {"path": relative(locate(file.path), path.parent)}

        parts = [
            vars(part) | {"files": {name: stored(file) for name, file in part.files.items()}}
            for part in self.parts
        ]
        fields = {"format": FORMAT, **vars(self), "parts": parts, "counters": self.counters}
        write_json(path, fields, sync)

    @classmethod
    def read(cls, path: Location) -> "Manifest | None":
        """The manifest, unless it or one of its files is missing or damaged."""
        try:
            fields, listed_ns = read_json(path), path.stat().st_mtime_ns
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        check_format(fields, path)
        parts = [Part(**part) for part in fields["parts"]]
        for part, listed in zip(parts, fields["parts"], strict=True):
            for name, file in listed["files"].items():
                where = str(follow(path.parent, file["path"]))
                part.files[name] = File(where, file["size"], file["checksum"])
        files = [file for part in parts for file in part.files.values()]
        if not _are_intact(files, listed_ns, isinstance(path, Url)):
            return None
        about = (fields[name] for name in ("stage", "key", "settings", "inputs"))
        return cls(*about, parts=parts, receipts=fields.get("receipts", []))


def check_format(fields: dict[str, Any], path: Location) -> None:
    if int(fields.get("format", FORMAT)) > FORMAT:
        raise TextmillError(
            f"{path} has format {fields['format']}, and this textmill reads up to {FORMAT}. "
            "Upgrade textmill."
        )


def fingerprint(*values: Any) -> str:
    """A short hash of settings and parts. A file counts by its content, wherever it lies."""

    def plain(value: Any) -> Any:
        if isinstance(value, File):
            return value.checksum
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json")
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}

    return xxhash.xxh3_64_hexdigest(json.dumps(values, default=plain, sort_keys=True).encode())

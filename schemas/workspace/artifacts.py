"""A stage's output, or artifact: immutable files, grouped in parts and listed by a manifest."""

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
from ..storage.atomic import atomic_write, checksum, read_json, temporary_name, write_json
from ..storage.paths import Location, Url, locate, map_concurrently, relative_path, resolve_relative

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT = 1
MANIFEST = "manifest.json"
# The counter that holds the sum of a partition's training texts' hashes. A stage's totals omit it.
TEXT_DIGEST = "text_digest"

# Raise a stage's version when it would write other bytes for the same input.
STAGE_VERSIONS = {
    "documents": 9,
    "entities": 5,
    "tagger": 2,
    "mentions": 5,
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
    "search_pairs": 1,
    "labels": 3,
    "outputs": 1,
}


class _Stamp(NamedTuple):
    """The metadata that shows, without reading a file, whether it may have changed."""

    size: int
    changed_ns: int
    inode: int


def _stamp(path: Location) -> _Stamp:
    stat = path.stat()
    if not isinstance(stat, os.stat_result):
        return _Stamp(stat.st_size, stat.st_mtime_ns, inode=0)
    # A tool that writes to a file may restore its mtime, but never its ctime.
    return _Stamp(stat.st_size, max(stat.st_mtime_ns, stat.st_ctime_ns), stat.st_ino)


@lru_cache(1 << 16)
def _checksum_at(path: Path, stamp: _Stamp) -> str:
    """Caches a file's checksum in this process, for as long as the file keeps its stamp."""
    return checksum(path)


@dataclass(frozen=True)
class File:
    """An immutable file of an artifact, on a disk or in a bucket."""

    path: str
    size: int
    checksum: str

    @classmethod
    def at(cls, path: Path) -> "File":
        """Describes an existing local file."""
        stamp = _stamp(path)
        return cls(str(path), stamp.size, _checksum_at(path, stamp))

    @classmethod
    def write(cls, path: Location, fill: Callable[[Path], object], sync: bool = False) -> "File":
        """Creates a file atomically, by calling `fill` with a local path to write to.

        A file that is uploaded to a bucket also stays in the local cache.
        """
        if isinstance(path, Path):
            with atomic_write(path, sync) as temporary:
                fill(temporary)
            return cls.at(path)
        cache.evict_if_full()
        temporary = temporary_name(cache.entry_path("new"))
        try:
            fill(temporary)
            file = dataclasses.replace(cls.at(temporary), path=str(path))
            path.upload(temporary)
            temporary.replace(cache.entry_path(file.checksum))
        finally:
            temporary.unlink(missing_ok=True)
        return file

    def local(self) -> Path:
        """Returns the file's path or that of its cached copy, after verifying its checksum."""
        path = locate(self.path)
        if isinstance(path, Path):
            if self.checksum and not self.matches_checksum():
                raise TextmillError(f"{path} is missing or damaged. Run the recipe to mend it.")
            return path
        if not self.cached():
            cache.evict_if_full()
            with atomic_write(cache.entry_path(self.checksum), sync=False) as temporary:
                path.download(temporary)
                if checksum(temporary) != self.checksum:
                    raise TextmillError(f"{path} is damaged. Delete it and run again.")
        return cache.entry_path(self.checksum)

    def cached(self) -> Path | None:
        """Returns this machine's copy of a file in a bucket, if it has an intact one."""
        copy = cache.find(self.checksum, self.size)
        if not copy:
            return None
        stamp = _stamp(copy)._replace(changed_ns=0)  # each use of a copy changes its times
        if _checksum_at(copy, stamp) == self.checksum:
            return copy
        _checksum_at.cache_clear()  # the next copy may get the same inode
        copy.unlink(missing_ok=True)
        return None

    def matches_checksum(self) -> bool:
        """Whether the file exists, with the recorded size and checksum."""
        path = locate(self.path)
        try:
            stamp = _stamp(path)
            if stamp.size != self.size:
                return False
            actual = _checksum_at(path, stamp) if isinstance(path, Path) else checksum(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        if actual == self.checksum:
            return True
        logging.getLogger(__name__).warning("%s is damaged, and is not used.", path)
        if isinstance(path, Path):  # a new ctime makes the next run verify it, and so rebuild it
            with suppress(OSError):
                stat = path.stat()
                os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        return False


def _are_intact(files: list[File], manifest_written_ns: int, in_bucket: bool) -> bool:
    """Checks all sizes, and the checksums of the files that changed after their manifest.

    Those of a copied workspace are such files. A marker in the local cache records that they were
    intact, so they are read only once.
    """
    map_files = map_concurrently if in_bucket else map
    try:
        all_stamps = map_files(lambda file: _stamp(locate(file.path)), files)
        stamps = dict(zip(files, all_stamps, strict=True))
        if any(stamp.size != file.size for file, stamp in stamps.items()):
            return False
        touched = [file for file, stamp in stamps.items() if stamp.changed_ns > manifest_written_ns]
        if not touched:
            return True
        key = fingerprint([(file.path, file.checksum, stamps[file]) for file in touched])
        marker = cache.folder() / "sound" / key
        if os.path.exists(marker):  # noqa: PTH110
            return True
        if not all(map_files(File.matches_checksum, touched)):
            return False
    except OSError:
        return False
    with suppress(OSError):
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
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

    @classmethod
    def of_folder(cls, folder: Path) -> "Part":
        """Describes all files of a local folder, such as a model's."""
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        return cls(files={relative_path(path, folder): File.at(path) for path in paths})

    def table(self, name: str) -> "pa.Table":
        """Returns one of this part's Arrow files, memory-mapped."""
        import pyarrow as pa

        with pa.memory_map(str(self.files[name].local())) as source:
            return pa.ipc.open_file(source).read_all()

    def columns(self, name: str, *columns: str) -> "pa.Table":
        """Reads only these columns of a file, and therefore does not verify its checksum."""
        import pyarrow as pa

        file = self.files[name]
        path = locate(file.path)
        if isinstance(path, Url):
            path = file.cached() or path
        if isinstance(path, Path):
            with pa.memory_map(str(path)) as source:
                return pa.ipc.open_file(source).read_all().select(columns)
        with path.random_access() as source:
            schema = pa.ipc.open_file(source).schema
            indices = [schema.get_field_index(column) for column in columns]
            options = pa.ipc.IpcReadOptions(included_fields=indices)
            return pa.ipc.open_file(source, options=options).read_all()

    def with_files(self, files: dict[str, File], /, **counters: int) -> "Part":
        """Returns a part at this one's position, with other files and counters and no notes."""
        counters = {name: int(count) for name, count in counters.items()}
        return Part(self.batch, self.source, self.index, files, counters, origin=self.origin)

    def only(self, *names: str) -> "Part":
        """Keeps only the named files, so that a step's cache key ignores those it does not read."""
        return self.with_files({name: self.files[name] for name in names if name in self.files})


@dataclass(frozen=True)
class Manifest:
    """The list of an artifact's parts. It is written last, so an artifact is whole or absent."""

    stage: str
    key: str
    settings: dict[str, Any]
    inputs: dict[str, str]  # the digest of each input's content, by the input's name
    parts: list[Part]
    # The cache entries of the step calls that made the artifact.
    receipts: list[str] = field(default_factory=list, compare=False)

    @property
    def content(self) -> str:
        """A digest of the files. Later stages depend on this, and not on the artifact's key."""
        return fingerprint([[file.checksum for file in part.files.values()] for part in self.parts])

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
        """Returns local paths to the files of a model or a checkpoint, which has a single part."""
        return {name: file.local() for name, file in self.parts[0].files.items()}

    def parts_with(self, name: str) -> list[Part]:
        """Returns the parts that have a file of this name."""
        return [part for part in self.parts if name in part.files]

    def write(self, path: Location, sync: bool = True) -> None:
        def to_json(file: File) -> dict[str, Any]:
            # Paths are stored relative to the manifest, so that a workspace can be moved.
            return vars(file) | {"path": relative_path(locate(file.path), path.parent)}

        parts = [
            vars(part) | {"files": {name: to_json(file) for name, file in part.files.items()}}
            for part in self.parts
        ]
        fields = {"format": FORMAT, **vars(self), "parts": parts, "counters": self.counters}
        write_json(path, fields, sync)

    @classmethod
    def read(cls, path: Location) -> "Manifest | None":
        """Returns None if the manifest or one of its files is missing or damaged."""
        try:
            fields = read_json(path)
            written_ns = path.stat().st_mtime_ns
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        check_format(fields, path)
        parts = [_part_from_json(part, path.parent) for part in fields["parts"]]
        files = [file for part in parts for file in part.files.values()]
        if not _are_intact(files, written_ns, in_bucket=isinstance(path, Url)):
            return None
        return cls(
            stage=fields["stage"],
            key=fields["key"],
            settings=fields["settings"],
            inputs=fields["inputs"],
            parts=parts,
            receipts=fields.get("receipts", []),
        )


def _part_from_json(fields: dict[str, Any], folder: Location) -> Part:
    files = {
        name: File(str(resolve_relative(folder, file["path"])), file["size"], file["checksum"])
        for name, file in fields["files"].items()
    }
    return dataclasses.replace(Part(**fields), files=files)


def check_format(fields: dict[str, Any], path: Location) -> None:
    if int(fields.get("format", FORMAT)) > FORMAT:
        raise TextmillError(
            f"{path} has format {fields['format']}, and this textmill reads up to {FORMAT}. "
            "Upgrade textmill."
        )


def fingerprint(*values: object) -> str:
    """Returns a short hash of settings and parts. A file counts by its content, not its path."""

    def to_json(value: Any) -> object:
        if isinstance(value, File):
            return value.checksum
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json")
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}

    return xxhash.xxh3_64_hexdigest(json.dumps(values, default=to_json, sort_keys=True).encode())

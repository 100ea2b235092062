"""What a stage makes: immutable files, grouped in parts and listed by a manifest."""

import dataclasses
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash
from pydantic import BaseModel

from . import cache
from .errors import TextmillError
from .files import atomic, checksum, read_json, temporary_name, write_json
from .places import Place, Url, at_once, follow, locate, relative

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT = 1
MANIFEST = "manifest.json"
# Among a partition's counters, and not among its stage's: the sum of its training texts' hashes.
TEXT_DIGEST = "text_digest"

# Raise a stage's version when it would write other bytes for the same input.
STAGE_VERSIONS = {
    "documents": 7,
    "entities": 3,
    "tagger": 1,
    "mentions": 3,
    "chunks": 3,
    "words": 3,
    "lines": 2,
    "anchors": 1,
    "ngrams": 1,
    "phrases": 2,
    "cooccurrence": 4,
    "init": 1,
    "tokenizer": 2,
    "shards": 2,
    "lexicon": 1,
    "masks": 4,
    "labels": 2,
}


@dataclass(frozen=True)
class File:
    path: str
    size: int
    checksum: str

    @classmethod
    def at(cls, path: Path) -> "File":
        return cls(str(path), path.stat().st_size, checksum(path))

    @classmethod
    def write(cls, place: Place, fill: Callable[[Path], object], sync: bool = False) -> "File":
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
        """The file itself, or this machine's copy of it."""
        if isinstance(place := locate(self.path), Path):
            return place
        if not cache.find(self.checksum, self.size):
            cache.make_room()
            with atomic(cache.place_of(self.checksum), sync=False) as temporary:
                place.download(temporary)
                if checksum(temporary) != self.checksum:
                    raise TextmillError(f"{place} is damaged. Delete it and run again.")
        return cache.place_of(self.checksum)

    def is_intact(self, listed_ns: int) -> bool:
        """Only a file that was touched after it was listed is read again."""
        try:
            stat = (place := locate(self.path)).stat()
        except OSError:
            return False
        return stat.st_size == self.size and (
            stat.st_mtime_ns <= listed_ns or checksum(place) == self.checksum
        )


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
        """Some columns of a file. Nothing else is fetched from a bucket."""
        import pyarrow as pa

        file = self.files[name]
        if isinstance(place := locate(file.path), Path) or cache.find(file.checksum, file.size):
            return self.table(name).select(wanted)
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

    def write(self, path: Place, sync: bool = True) -> None:
        def stored(file: File) -> dict[str, Any]:  # relative, so that a workspace can be moved
            return vars(file) | {"path": relative(locate(file.path), path.parent)}

        parts = [
            vars(part) | {"files": {name: stored(file) for name, file in part.files.items()}}
            for part in self.parts
        ]
        fields = {"format": FORMAT, **vars(self), "parts": parts, "counters": self.counters}
        write_json(path, fields, sync)

    @classmethod
    def read(cls, path: Place) -> "Manifest | None":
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
        each = at_once if isinstance(path, Url) else map
        if not all(each(lambda file: file.is_intact(listed_ns), files)):
            return None
        about = (fields[name] for name in ("stage", "key", "settings", "inputs"))
        return cls(*about, parts=parts, receipts=fields.get("receipts", []))


def check_format(fields: dict[str, Any], path: Place) -> None:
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

"""What a stage makes: immutable files, grouped in parts and listed by a manifest."""

import dataclasses
import json
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash
from pydantic import BaseModel

from .errors import TextmillError
from .files import checksum, read_json, write_json

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT = 1
MANIFEST = "manifest.json"

# Raise a stage's version when it would write other bytes for the same input.
STAGE_VERSIONS = {
    "documents": 1,
    "chunks": 1,
    "words": 1,
    "cooccurrence": 1,
    "tokenizer": 1,
    "shards": 1,
    "masks": 1,
}


@dataclass(frozen=True)
class File:
    path: str
    size: int
    checksum: str

    @classmethod
    def at(cls, path: Path) -> "File":
        return cls(str(path), path.stat().st_size, checksum(path))

    def is_intact(self, listed_ns: int) -> bool:
        """Only a file that was touched after it was listed is read again."""
        try:
            stat = Path(self.path).stat()
        except OSError:
            return False
        return stat.st_size == self.size and (
            stat.st_mtime_ns <= listed_ns or checksum(Path(self.path)) == self.checksum
        )


@dataclass(frozen=True, order=True)
class Part:
    """One partition or key range of a stage's output: the element that moves through Beam.

    Parts sort by the ledger's batch, then by source and index, so new text comes last.
    """

    batch: int = 0
    source: str = ""
    index: int = 0
    files: dict[str, File] = field(default_factory=dict, compare=False)
    counters: dict[str, int] = field(default_factory=dict, compare=False)
    notes: list[str] = field(default_factory=list, compare=False)

    def table(self, name: str) -> "pa.Table":
        """One of this part's Arrow files, memory-mapped."""
        import pyarrow as pa

        with pa.memory_map(self.files[name].path) as source:
            return pa.ipc.open_file(source).read_all()

    def holding(self, files: dict[str, File], **counters: int) -> "Part":
        """The part that the next step makes of this one."""
        counters = {name: int(count) for name, count in counters.items()}
        return Part(self.batch, self.source, self.index, files, counters)


@dataclass(frozen=True)
class Manifest:
    """The list of an artifact's parts. It is written last, so an artifact is whole or absent."""

    stage: str
    key: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    parts: list[Part]

    @property
    def content(self) -> str:
        """A digest of the files. Later stages depend on this, not on how it came about."""
        return fingerprint([[file.checksum for file in p.files.values()] for p in self.parts])

    @property
    def counters(self) -> dict[str, int]:
        total: Counter[str] = Counter()
        for part in self.parts:
            total.update(part.counters)
        return dict(total)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for part in self.parts for note in part.notes))

    def having(self, name: str) -> list[Part]:
        return [part for part in self.parts if name in part.files]

    def write(self, path: Path, sync: bool = True) -> None:
        fields = {"format": FORMAT, **dataclasses.asdict(self), "counters": self.counters}
        for part in fields["parts"]:
            for file in part["files"].values():  # relative, so that a workspace can be moved
                file["path"] = Path(os.path.relpath(file["path"], path.parent)).as_posix()
        write_json(path, fields, sync)

    @classmethod
    def read(cls, path: Path) -> "Manifest | None":
        """The manifest, unless it or one of its files is missing or damaged."""
        try:
            fields, listed_ns = read_json(path), path.stat().st_mtime_ns
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        check_format(fields, path)
        parts = [Part(**part) for part in fields["parts"]]
        for part, listed in zip(parts, fields["parts"], strict=True):
            for name, file in listed["files"].items():
                where = os.path.normpath(path.parent / file["path"])
                part.files[name] = File(where, file["size"], file["checksum"])
                if not part.files[name].is_intact(listed_ns):
                    return None
        return cls(fields["stage"], fields["key"], fields["settings"], fields["inputs"], parts)


def check_format(fields: dict[str, Any], path: Path) -> None:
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

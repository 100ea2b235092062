"""Which source files there are, and in which batch each one came."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .artifacts import FORMAT, File, check_format
from .errors import TextmillError
from .files import read_json, write_json
from .settings import Corpus, Reading, Source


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


@dataclass(frozen=True)
class Ledger:
    batches: int
    entries: dict[str, Entry]

    @classmethod
    def read(cls, path: Path) -> "Ledger":
        if not path.exists():
            return cls(0, {})
        try:
            fields = read_json(path)
            check_format(fields, path)
            return cls(fields["batches"], {n: Entry(**e) for n, e in fields["entries"].items()})
        except (ValueError, KeyError):
            raise TextmillError(f"{path} is damaged. Delete it and run again.") from None

    def write(self, path: Path) -> None:
        write_json(path, {"format": FORMAT, **asdict(self)})

    def scan(self, corpus: Corpus, skip: Sequence[Path] = ()) -> tuple["Ledger", list[SourceFile]]:
        """Today's ledger and files. What is new or changed forms the next batch."""
        entries, files = {}, []
        for path, (split, reading) in list_files(corpus, skip).items():
            entry = entries[str(path)] = self._look_at(path)
            files.append(
                SourceFile(str(path), entry.size, entry.checksum, entry.batch, split, reading)
            )
        batches = max(self.batches, *(entry.batch for entry in entries.values()))
        return Ledger(batches, entries), sorted(files, key=lambda f: (f.batch, f.path))

    def _look_at(self, path: Path) -> Entry:
        known = self.entries.get(str(path))
        try:
            stat = path.stat()
            # Tools that copy a file may restore its mtime, but none can restore its ctime.
            changed_ns = [stat.st_mtime_ns, stat.st_ctime_ns]
            if known and (known.size, known.changed_ns) == (stat.st_size, changed_ns):
                return known
            file = File.at(path)
        except OSError as error:
            raise TextmillError(f"{path}: cannot read this source: {error.strerror}.") from None
        batch = known.batch if known and known.checksum == file.checksum else self.batches + 1
        return Entry(file.size, file.checksum, changed_ns, batch)


def list_files(corpus: Corpus, skip: Sequence[Path] = ()) -> dict[Path, tuple[str, Reading]]:
    """Each file once, with its split and how to read it. One that is listed as held out is so.

    Folders and globs pass over `skip`, so that a workspace may lie among its sources.
    """
    splits: dict[Path, str] = {}
    own: dict[Path, dict[str, Any]] = {}
    for split, source in _sources(corpus):
        paths = _expand(source.path, skip)
        keys = source.model_dump(exclude_unset=True, exclude={"path"})
        for path in paths:
            _require_plain_file(path)
            earlier = own.get(path, {})
            if clash := [key for key in keys if earlier.get(key, keys[key]) != keys[key]]:
                raise TextmillError(f"{path} is listed twice with different {clash[0]}. Keep one.")
            splits[path], own[path] = split, earlier | keys
        if not any(path.stat().st_size for path in paths):
            raise TextmillError(f"{source.path} is empty. Give it text, or leave it out.")
    shared = corpus.model_dump(include=set(Reading.model_fields))
    return {path: (split, Reading(**shared | own[path])) for path, split in splits.items()}


def _require_plain_file(path: Path) -> None:
    if not path.is_file():
        raise TextmillError(
            f"{path} is a pipe, a device or a broken link. A source must be a file."
        )
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise TextmillError(f"{path}: this file's name is not UTF-8. Rename it.") from None


def _sources(corpus: Corpus) -> Iterator[tuple[str, Source]]:
    yield from (("train", source) for source in corpus.sources)
    for split in ("validation", "test"):
        paths: Any = getattr(corpus, split)
        if isinstance(paths, list):
            yield from ((split, Source(path=path)) for path in paths)


def _expand(pattern: str, skip: Sequence[Path]) -> list[Path]:
    """The files that a source names. Folders and globs leave out hidden files, as a shell does."""
    path = Path(pattern).absolute()
    if path.is_file():
        return [path]
    # The part of the path that exists is literal, even if a folder's name has brackets.
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    found = []
    for match in glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True):  # noqa: PTH207
        found += _files_in(root / match)
    passed_over = {place for place in skip if not root.is_relative_to(place)}
    found = [file for file in found if passed_over.isdisjoint((file, *file.parents))]
    if not found:
        cause = "this folder has no files" if root == path else "no such file or folder"
        raise TextmillError(f"{pattern}: {cause}. Check the paths under `corpus`.")
    return sorted(set(found))


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]

    def refuse(error: OSError) -> None:
        raise TextmillError(f"{error.filename}: cannot list this folder: {error.strerror}.")

    found, visited = [], set()
    for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        visited.add(Path(folder).resolve())
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and Path(folder, name).resolve() not in visited
        ]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return found

"""Reads a zip or tar archive as a folder. No name in it is ever used as a path on the disk."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO

from .....schemas.arrow.tables import Split, document_name
from .....schemas.config.corpus import ReadOptions
from .....schemas.errors import TextmillError
from .....schemas.storage.paths import Location
from ..decoding import (
    READ_BYTES,
    RECORD_BYTES,
    UnreadableError,
    as_file,
    check_compression_ratio,
    decompressed,
    unpacked_copy,
)
from ..formats import Document
from ..reader import Reader
from ..registry import format_by_suffix, suffix_of
from .extracted import Extracted

MAX_DEPTH = 3
MEMBER_BYTES = 4096  # what a member counts as, beside its content
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)


class _TooLarge(Exception):
    """It ends the outermost archive."""


@dataclass
class Archive(Extracted):
    @classmethod
    def documents(
        cls, path: Location, reading: ReadOptions, notes: list[str]
    ) -> Iterator[Document]:
        walk = _Walk(reading, notes, path.stat().st_size)
        try:
            for number, document in enumerate(walk.archive(path, str(path), depth=1), 1):
                if document.detail:
                    document.detail = document.detail.replace(f"{path}/", "")
                yield replace(document, line=number)
        except _TooLarge as error:
            raise UnreadableError(str(error)) from None


class _Walk:
    """All that an archive unpacks to, at any depth, counts against one limit."""

    def __init__(self, reading: ReadOptions, notes: list[str], packed_bytes: int):
        self._reading, self._notes = reading, notes
        self._packed_bytes = packed_bytes
        self._unpacked_bytes = 0

    def archive(self, path: Location, label: str, depth: int) -> Iterator[Document]:
        if depth > MAX_DEPTH:
            raise UnreadableError(f"archives are nested over {MAX_DEPTH} deep. Unpack this one.")
        members = _zip_members(path) if suffix_of(path.name) == ".zip" else _tar_members(path)
        try:
            for name, member in members:
                self._count(MEMBER_BYTES)
                parts = PurePosixPath(name.replace("\\", "/").lstrip("/")).parts
                if parts and not any(map(_is_hidden, parts)):
                    inner = "/".join([label, *parts]).encode(errors="replace").decode()
                    yield from self._member(member, inner, depth)
        except _DAMAGE as error:
            raise UnreadableError(_damaged(error)) from None

    def _member(self, member: IO[bytes] | str, label: str, depth: int) -> Iterator[Document]:
        """A member that cannot be opened is given as the reason."""
        try:
            if isinstance(member, str):
                raise UnreadableError(member)
            with TemporaryDirectory(prefix="textmill-") as folder:
                copy = Path(folder, label.rpartition("/")[2][-60:].replace("\0", ""))
                self._unpack(member, copy)
                if format_by_suffix(copy.name) == "archive":
                    yield from self.archive(copy, label, depth + 1)
                else:
                    yield from self._file(copy, label)
        except UnreadableError as error:
            yield Document(1, f"{label}:1", b"", Split.BROKEN, f"{label}: {error}")

    def _unpack(self, member: IO[bytes], copy: Path) -> None:
        try:
            with member, copy.open("wb") as file:
                while chunk := member.read(READ_BYTES):
                    self._count(len(chunk))
                    file.write(chunk)
        except _DAMAGE as error:
            raise UnreadableError(_damaged(error)) from None

    def _file(self, copy: Path, label: str) -> Iterator[Document]:
        reader = Reader(str(copy), self._reading)
        try:
            for document in reader:
                self._count(len(document.text) + RECORD_BYTES)
                document.id = document_name(document.id, label, document.line)
                if document.dropped is Split.BROKEN:
                    document.detail = f"{label}, {reader.unit} {document.line}: {document.detail}"
                yield document
        except TextmillError as error:  # An extra is missing.
            raise TextmillError(str(error).replace(str(copy), label)) from None
        notes = (note.replace(str(copy), label) for note in reader.notes)
        self._notes += [note for note in notes if note not in self._notes[-10:]]

    def _count(self, size: int) -> None:
        self._unpacked_bytes += size
        try:
            check_compression_ratio(self._unpacked_bytes, self._packed_bytes)
        except UnreadableError as error:
            raise _TooLarge(error) from None


def _zip_members(path: Location) -> Iterator[tuple[str, IO[bytes] | str]]:
    with unpacked_copy(path) as copy, zipfile.ZipFile(copy) as archive:
        for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
            is_link = entry.external_attr >> 28 == 0xA
            if entry.is_dir() or is_link:
                continue
            try:
                member = archive.open(entry)
            except (RuntimeError, zipfile.BadZipFile):
                member = "it is encrypted, damaged, or packed in an unusual way. Unpack it."
            yield entry.filename, member


def _tar_members(path: Location) -> Iterator[tuple[str, IO[bytes] | str]]:
    with tarfile.open(fileobj=as_file(decompressed(path)), mode="r|") as archive:
        for entry in archive:
            if entry.isfile() and (member := archive.extractfile(entry)):
                yield entry.name, member


def _is_hidden(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name == "__MACOSX"


def _damaged(error: Exception) -> str:
    return f"the archive is cut off or damaged ({error}). Replace the file."

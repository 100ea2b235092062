"""Paths on a disk and URLs in an S3 or GCS bucket, and operations that work on both."""

import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

from ..errors import TextmillError
from .buckets import SCHEMES, explaining_store_errors, file_system

_URL = re.compile(r"([A-Za-z][\w+.-]+)://(.*?)(?:\?(\w+=.*))?", re.DOTALL)
_OPTION = re.compile(r"\?\w+=")
# As a URL's first option, this says that its key is percent-encoded and must not be normalised.
_ENCODED = "encoded=true"
_DOWNLOAD_BLOCK_BYTES = 8 << 20
_MAX_CONCURRENT_REQUESTS = 16
_MAX_FUTURES = 1024  # each takes over a kilobyte

T = TypeVar("T")
R = TypeVar("R")


class Stat(NamedTuple):
    st_size: int
    st_mtime_ns: int


@dataclass(frozen=True, order=True)
class Url:
    """An object or a folder in a bucket. It offers the part of `Path` that makes sense there."""

    scheme: str
    key: str  # BUCKET/FOLDER/NAME
    query: str = ""  # options of the file system, such as endpoint_override=HOST:PORT
    # The size and time from the listing that found this object, which save a request.
    listed: Stat | None = field(default=None, compare=False)

    def __str__(self) -> str:
        """Returns text that `locate` reads back as this object, however odd its key is."""
        key = self.key
        query = self.query
        if _OPTION.search(key) or key != posixpath.normpath(key):
            key = quote(key)
            query = f"{_ENCODED}&{query}" if query else _ENCODED
        return f"{self.scheme}://{key}" + (f"?{query}" if query else "")

    def __truediv__(self, name: str) -> "Url":
        return Url(self.scheme, posixpath.normpath(f"{self.key}/{name}"), self.query)

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> "Url":
        return Url(self.scheme, posixpath.dirname(self.key) or self.key, self.query)

    def is_relative_to(self, other: "Location") -> bool:
        if not isinstance(other, Url) or self.scheme != other.scheme:
            return False
        return f"{self.key}/".startswith(f"{other.key}/")

    def exists(self) -> bool:
        return self._info().type.name != "NotFound"

    def is_file(self) -> bool:
        return self._info().is_file

    def stat(self) -> Stat:
        info = self._info()
        if not info.is_file:
            raise FileNotFoundError(2, "No such object", str(self))
        return Stat(info.size, info.mtime_ns)

    def tag(self) -> str:
        """Returns the object's ETag or its like, which changes whenever the content does."""
        with self._client() as store, store.open_input_file(self.key) as file:
            metadata = file.metadata()
        tags = (metadata.get(name) for name in ("ETag", "md5Hash", "crc32c", "generation"))
        fallback = str(self.stat()).encode()
        return next(filter(None, tags), fallback).decode().strip('"')

    def iterdir(self) -> Iterator["Url"]:
        """Derives the children from the objects' keys, since not every store lists folders."""
        names = {relative_path(file, self).partition("/")[0] for file in self.files()}
        return (self / name for name in sorted(names))

    def files(self) -> dict["Url", Stat]:
        """Lists the objects under this folder, at any depth."""
        from pyarrow.fs import FileSelector

        selector = FileSelector(self.key, allow_not_found=True, recursive=True)
        with self._client() as store:
            infos = store.get_file_info(selector)
        stats = {info.path: Stat(info.size, info.mtime_ns) for info in infos if info.is_file}
        return {replace(self, key=key, listed=stat): stat for key, stat in stats.items()}

    def read_bytes(self) -> bytes:
        with self.stream() as file:
            return file.read()

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)

    @contextmanager
    def stream(self) -> Iterator[Any]:
        with self._client() as store, store.open_input_stream(self.key, compression=None) as file:
            yield file

    @contextmanager
    def random_access(self) -> Iterator[Any]:
        with self._client() as store, store.open_input_file(self.key) as file:
            yield file

    def download(self, path: Path) -> None:
        with self.stream() as source, path.open("wb") as sink:
            while block := source.read_buffer(_DOWNLOAD_BLOCK_BYTES):
                sink.write(block)

    def upload(self, path: Path) -> None:
        """Uploads a local file as this object.

        It runs off the main thread, because a stream that Ctrl-C interrupts would close and commit
        half of the object. pyarrow's `copy_files` will not do, since it ignores a failure of the
        last request.
        """
        import pyarrow as pa

        def send(data: pa.Buffer) -> None:
            with (
                self._client() as store,
                store.open_output_stream(self.key, compression=None) as sink,
            ):
                sink.write(data)

        with pa.memory_map(str(path)) as source:
            map_concurrently(send, [source.read_buffer()])

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            with self._client() as store:
                store.delete_file(self.key)
        except FileNotFoundError:
            if not missing_ok:
                raise

    def _info(self) -> Any:
        with self._client() as store:
            return store.get_file_info(self.key)

    @contextmanager
    def _client(self) -> Iterator[Any]:
        with explaining_store_errors(str(self)):
            bucket = self.key.partition("/")[0]
            yield file_system(self.scheme, bucket, self.query)


Location = Path | Url


def is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text))


def locate(path: "str | Location") -> Location:
    """Parses text into an absolute `Path` or a `Url`."""
    if isinstance(path, Url):
        return path
    match = _URL.fullmatch(str(path))
    if not match:
        return Path(path).absolute()
    scheme = match[1].lower()
    key = match[2]
    query = match[3] or ""
    if scheme == "file":
        from urllib.request import url2pathname

        return Path(url2pathname(key)).absolute()
    if "@" in key.partition("/")[0] or re.search(r"(access|secret)_key=|token=", query):
        raise TextmillError(
            f"One of the {scheme}:// URLs holds credentials, which each model would record. "
            "Put them in the environment."
        )
    if scheme not in SCHEMES:
        raise TextmillError(f"{path}: only s3:// and gs:// URLs are supported.")
    if not key.strip("/"):
        raise TextmillError(f"{path} names no bucket. Write {scheme}://BUCKET/FOLDER.")
    first_option, _, other_options = query.partition("&")
    if first_option == _ENCODED:
        return Url(SCHEMES[scheme], unquote(key), other_options)
    return Url(SCHEMES[scheme], posixpath.normpath(key.strip("/")), query)


def lies_in(path: Location, folder: Location) -> bool:
    """Whether the path is the folder or is below it. They may be in different stores."""
    if isinstance(path, Url):
        return path.is_relative_to(folder)
    return isinstance(folder, Path) and path.is_relative_to(folder)


def relative_path(path: Location, folder: Location) -> str:
    """Returns the path relative to the folder, or in full if the two are in different stores."""
    if isinstance(path, Path) and isinstance(folder, Path):
        return Path(os.path.relpath(path, folder)).as_posix()
    if isinstance(path, Url) and isinstance(folder, Url) and path.scheme == folder.scheme:
        return posixpath.relpath(f"/{path.key}", f"/{folder.key}")
    return str(path)


def resolve_relative(folder: Location, path: str) -> Location:
    """Resolves a path against a folder. It is the inverse of `relative`."""
    if is_url(path) or Path(path).is_absolute():
        return locate(path)
    return folder / path if isinstance(folder, Url) else Path(os.path.normpath(folder / path))


def children(folder: Location) -> list[Location]:
    """Lists a folder. One that does not exist is empty."""
    try:
        return list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def map_concurrently(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Maps over the items in threads, for work that mostly waits, such as requests to a bucket."""
    items = list(items)
    size = len(items) // _MAX_FUTURES + 1
    batches = (items[start : start + size] for start in range(0, len(items), size))
    with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as threads:
        results = threads.map(lambda batch: list(map(request, batch)), batches)
        return [result for batch in results for result in batch]


@contextmanager
def local_copy(path: Location) -> Iterator[Path]:
    """Yields a local file or folder as it is, and a temporary copy of one in a bucket."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="textmill-") as scratch:
        copy = Path(scratch, path.name)
        if path.is_file():
            copy_file(path, copy)
        else:
            copy_folder(path, copy)
        yield copy


@contextmanager
def writable_folder(folder: Location) -> Iterator[Path]:
    """Yields a local folder to write to. For a bucket, its files are uploaded after the block."""
    if isinstance(folder, Path):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="textmill-") as scratch:
        yield Path(scratch)
        copy_folder(Path(scratch), folder)


def copy_folder(source: Location, target: Location, last: str = "") -> None:
    """Copies a folder to or from a disk. The file named `last` is copied after all the others."""
    if isinstance(source, Url):
        names = [relative_path(file, source) for file in source.files()]
    else:
        names = [relative_path(path, source) for path in source.rglob("*") if path.is_file()]

    def copy(name: str) -> None:
        copy_file(source / name, target / name)

    map_concurrently(copy, (name for name in names if name != last))
    if last in names:
        copy(last)


def copy_file(source: Location, target: Location) -> None:
    if isinstance(target, Url):
        assert isinstance(source, Path)
        target.upload(source)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(source, Url):
        source.download(target)
    else:
        shutil.copyfile(source, target)


def remove_folder(folder: Location) -> None:
    if isinstance(folder, Url):
        map_concurrently(lambda file: file.unlink(missing_ok=True), folder.files())
    else:
        shutil.rmtree(folder, ignore_errors=True)

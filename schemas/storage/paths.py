"""Where a file may lie: on a disk, or in an S3 or GCS bucket."""

import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

from ..errors import TextmillError
from .buckets import SCHEMES, explained, file_system

_URL = re.compile(r"([A-Za-z][\w+.-]+)://(.*?)(?:\?(\w+=.*))?", re.DOTALL)
_OPTION = re.compile(r"\?\w+=")
_ENCODED = "encoded=true"  # as the first option: the name is percent-encoded, and meant as it is
_COPY_BYTES = 8 << 20
_REQUESTS_AT_ONCE = 16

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
    listed: Stat | None = field(default=None, compare=False)  # by the listing that it came from

    def __str__(self) -> str:
        """What `locate` reads as the same object, whatever its name."""
        key, query = self.key, self.query
        if _OPTION.search(key) or key != posixpath.normpath(key):
            key, query = quote(key), "&".join(filter(None, [_ENCODED, query]))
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
        same_store = isinstance(other, Url) and self.scheme == other.scheme
        return same_store and f"{self.key}/".startswith(f"{other.key}/")  # pyright: ignore

    def exists(self) -> bool:
        return self._info().type.name != "NotFound"

    def is_file(self) -> bool:
        return self._info().is_file

    def stat(self) -> Stat:
        if not (info := self._info()).is_file:
            raise FileNotFoundError(2, "No such object", str(self))
        return Stat(info.size, info.mtime_ns)

    def tag(self) -> str:
        """What the store says of the content, which changes whenever that does."""
        with self._using() as store, store.open_input_file(self.key) as file:
            about = file.metadata()
        tags = (about.get(name) for name in ("ETag", "md5Hash", "crc32c", "generation"))
        return next(filter(None, tags), str(self.stat()).encode()).decode().strip('"')

    def iterdir(self) -> Iterator["Url"]:
        """From the objects' names, since not every store lists folders."""
        names = {relative(file, self).partition("/")[0] for file in self.files()}
        return (self / name for name in sorted(names))

    def files(self) -> dict["Url", Stat]:
        """The objects under this folder, at any depth."""
        from pyarrow.fs import FileSelector

        with self._using() as store:
            found = store.get_file_info(
                FileSelector(self.key, allow_not_found=True, recursive=True)
            )
        stats = {f.path: Stat(f.size, f.mtime_ns) for f in found if f.is_file}
        return {replace(self, key=key, listed=stat): stat for key, stat in stats.items()}

    def read_bytes(self) -> bytes:
        with self.stream() as file:
            return file.read()

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)

    @contextmanager
    def stream(self) -> Iterator[Any]:
        with self._using() as store, store.open_input_stream(self.key, compression=None) as file:
            yield file

    @contextmanager
    def random_access(self) -> Iterator[Any]:
        with self._using() as store, store.open_input_file(self.key) as file:
            yield file

    def download(self, path: Path) -> None:
        with self.stream() as source, path.open("wb") as sink:
            while block := source.read_buffer(_COPY_BYTES):
                sink.write(block)

    def upload(self, path: Path) -> None:
        """Off the main thread: a stream that Ctrl-C interrupts would close, and commit its half.

        pyarrow's `copy_files` will not do, since it ignores a failure of the last request.
        """
        import pyarrow as pa

        def send(data: pa.Buffer) -> None:
            with self._using() as store, store.open_output_stream(self.key, None) as sink:
                sink.write(data)

        with pa.memory_map(str(path)) as source:
            at_once(send, [source.read_buffer()])

    def unlink(self, missing_ok: bool = False) -> None:
        with suppress(FileNotFoundError if missing_ok else ()), self._using() as store:  # pyright: ignore
            store.delete_file(self.key)

    def _info(self) -> Any:
        with self._using() as store:
            return store.get_file_info(self.key)

    @contextmanager
    def _using(self) -> Iterator[Any]:
        with explained(str(self)):
            yield file_system(self.scheme, self.key.partition("/")[0], self.query)


Location = Path | Url


def is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text))


def locate(given: "str | Location") -> Location:
    """An absolute path, or a URL."""
    if isinstance(given, Url):
        return given
    if not (url := _URL.fullmatch(str(given))):
        return Path(given).absolute()
    scheme, key, query = url[1].lower(), url[2], url[3] or ""
    if scheme == "file":
        from urllib.request import url2pathname

        return Path(url2pathname(key)).absolute()
    if "@" in key.partition("/")[0] or re.search(r"(access|secret)_key=|token=", query):
        raise TextmillError(
            f"One of the {scheme}:// URLs holds credentials, which each model would record. "
            "Put them in the environment."
        )
    if scheme not in SCHEMES:
        raise TextmillError(f"{given}: only s3:// and gs:// URLs are supported.")
    if not key.strip("/"):
        raise TextmillError(f"{given} names no bucket. Write {scheme}://BUCKET/FOLDER.")
    first_option, _, others = query.partition("&")
    if first_option == _ENCODED:
        return Url(SCHEMES[scheme], unquote(key), others)
    return Url(SCHEMES[scheme], posixpath.normpath(key.strip("/")), query)


def relative(place: Location, folder: Location) -> str:
    """The way from a folder to a place, or the whole place if it is in another store."""
    if isinstance(place, Path) and isinstance(folder, Path):
        return Path(os.path.relpath(place, folder)).as_posix()
    if isinstance(place, Url) and isinstance(folder, Url) and place.scheme == folder.scheme:
        return posixpath.relpath(f"/{place.key}", f"/{folder.key}")
    return str(place)


def follow(folder: Location, way: str) -> Location:
    """Undoes `relative`."""
    if is_url(way) or Path(way).is_absolute():
        return locate(way)
    return folder / way if isinstance(folder, Url) else Path(os.path.normpath(folder / way))


def children(folder: Location) -> list[Location]:
    """What is in a folder, which need not exist."""
    try:
        return list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def at_once(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Overlaps requests to a bucket, whose time is mostly waiting."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        return list(threads.map(request, items))


@contextmanager
def on_disk(place: Location) -> Iterator[Path]:
    """The file or folder itself, or a temporary copy of it."""
    if isinstance(place, Path):
        yield place
        return
    with tempfile.TemporaryDirectory(prefix="textmill-") as scratch:
        copy = Path(scratch, place.name)
        (copy_file if place.is_file() else copy_folder)(place, copy)
        yield copy


@contextmanager
def to_fill(folder: Location) -> Iterator[Path]:
    """The folder itself, or one on this machine whose files are uploaded after the block."""
    if isinstance(folder, Path):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="textmill-") as scratch:
        yield Path(scratch)
        copy_folder(Path(scratch), folder)


def copy_folder(source: Location, target: Location, last: str = "") -> None:
    """Copies the files to or from a disk. The one named `last` waits for all the others."""
    found = source.files() if isinstance(source, Url) else source.rglob("*")
    names = [relative(f, source) for f in found if isinstance(f, Url) or f.is_file()]

    def copy(name: str) -> None:
        copy_file(source / name, target / name)

    at_once(copy, (name for name in names if name != last))
    if last in names:
        copy(last)


def copy_file(source: Location, target: Location) -> None:
    if isinstance(target, Url):
        assert isinstance(source, Path)
        return target.upload(source)
    target.parent.mkdir(parents=True, exist_ok=True)
    source.download(target) if isinstance(source, Url) else shutil.copyfile(source, target)


def remove_folder(folder: Location) -> None:
    if isinstance(folder, Url):
        at_once(lambda file: file.unlink(missing_ok=True), folder.files())
    else:
        shutil.rmtree(folder, ignore_errors=True)

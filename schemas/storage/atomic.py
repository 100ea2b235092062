"""Atomic writes, after which a file is either complete or absent, and checksums."""

import json
import os
import tempfile
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from .paths import Location, Url

TEMPORARY_SUFFIX = ".textmill-tmp"
SYNC_PAUSE_SECONDS = 0.1


def temporary_name(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex[:12]}{TEMPORARY_SUFFIX}")


@contextmanager
def atomic_write(path: Location, sync: bool = True) -> Iterator[Path]:
    """Yields a temporary path to write to, which replaces `path` if the block succeeds."""
    if isinstance(path, Url):
        with tempfile.TemporaryDirectory(prefix="textmill-") as folder:
            temporary = Path(folder, "upload")
            yield temporary
            path.upload(temporary)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_name(path)
    try:
        yield temporary
        if sync:
            fsync_file(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def fsync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def syncing(path: Path) -> Iterator[None]:
    """Has the disk take a large file while it is being written, so that its last sync is brief."""
    is_done = threading.Event()

    def keep_syncing() -> None:
        while not is_done.wait(SYNC_PAUSE_SECONDS):
            if path.exists():
                fsync_file(path)

    with ThreadPoolExecutor(1) as thread:
        synced = thread.submit(keep_syncing)
        try:
            yield
        finally:
            is_done.set()
    synced.result()  # The system reports a failed write only once.


def write_text(path: Location, text: str, sync: bool = True) -> None:
    with atomic_write(path, sync) as temporary:
        temporary.write_bytes(text.encode())


def write_json(path: Location, value: object, sync: bool = True) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n", sync)


def read_json(path: Location) -> Any:
    return json.loads(path.read_bytes())


def checksum(path: Location) -> str:
    digest = xxhash.xxh3_128()
    opened = path.stream() if isinstance(path, Url) else path.open("rb", buffering=0)
    with opened as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()

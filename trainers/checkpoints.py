"""Checkpoints: one safetensors file each, whole or absent, for any number of workers."""

import json
import logging
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open

from ..schemas.storage.atomic import atomic, checksum
from ..schemas.storage.paths import Location, children, on_disk
from ..schemas.workspace.artifacts import FORMAT, check_format
from .job import Job
from .tensors import read_into, write_tensors

_NAME = re.compile(r"step-(\d+)(?:-of-(\d+))?\.safetensors")
# The header opens with the file's checksum, as it was with zeros in that place.
_SEAL, _UNSEALED = b'{"__metadata__": {"checksum": "', "0" * 32
_HEADER_START = 8


class TrainingCheckpoint(NamedTuple):
    step: int
    arrays: dict[str, np.ndarray]
    notes: dict[str, Any]


class Checkpoints:
    """Up to the step `shared`, training does not depend on its `total`, so a longer run can go on
    from there. A later checkpoint serves only its own total, which its name says.
    """

    def __init__(self, job: Job, total: int, shared: int):
        self.job, self.total, self.shared = job, total, shared
        self._saved = time.monotonic()

    def latest(self, into: dict[str, Any] | None = None) -> TrainingCheckpoint | None:
        """Given arrays to read `into`, it brings none of its own."""
        for step, total, place in sorted(self._stored(), reverse=True):
            if total == self._total_at(step):
                try:
                    with on_disk(place) as path, safe_open(_checked(path), "np") as file:
                        notes = json.loads(file.metadata()["notes"])
                        check_format(notes, place)
                        read_into(path, into or {})
                        return TrainingCheckpoint(step, {} if into else file.get_tensors(), notes)
                except (SafetensorError, _Damaged) as error:
                    logging.getLogger(__name__).warning("Passing over %s: %s", place, error)
        return None

    def save_if_due(
        self, step: int, arrays: Callable[[], dict[str, Any]], notes: dict[str, Any]
    ) -> None:
        """All workers call `arrays` together, so that it can gather what each of them holds."""
        team = self.job.process_group
        waited = time.monotonic() - self._saved >= self.job.settings.checkpoint_seconds
        if step not in (self.shared, self.total) and not team.any(waited and team.is_rank_zero):
            return
        total, gathered = self._total_at(step), arrays()
        if team.is_rank_zero:
            name = f"step-{step}-of-{total}" if total else f"step-{step}"
            with atomic(self.job.folder / f"{name}.safetensors") as path:
                text = json.dumps({"format": FORMAT, **notes})
                write_tensors(path, gathered, {"checksum": _UNSEALED, "notes": text})
                _seal(path)
            for older, its_total, place in self._stored():
                if older < step and its_total == total:
                    place.unlink(missing_ok=True)
        self._saved = time.monotonic()

    def _total_at(self, step: int) -> int:
        return self.total if step > self.shared else 0

    def _stored(self) -> list[tuple[int, int, Location]]:
        named = ((_NAME.fullmatch(place.name), place) for place in children(self.job.folder))
        return [(int(name[1]), int(name[2] or 0), place) for name, place in named if name]


class _Damaged(Exception):
    pass


def _seal(path: Path) -> None:
    digest = checksum(path)
    with path.open("rb+") as file:
        file.seek(_HEADER_START + len(_SEAL))
        file.write(digest.encode())


def _checked(path: Path) -> Path:
    """An older checkpoint has no checksum, and is taken as it is."""
    with path.open("rb") as file:
        opening, stored = file.read(_HEADER_START + len(_SEAL)), file.read(len(_UNSEALED))
        if not opening.endswith(_SEAL):
            return path
        digest = xxhash.xxh3_128(opening + _UNSEALED.encode())
        while block := file.read(1 << 18):
            digest.update(block)
    if digest.hexdigest().encode() != stored:
        raise _Damaged("it is damaged, and no longer has its checksum")
    return path

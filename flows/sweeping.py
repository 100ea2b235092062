"""Removes the files that nothing refers to."""

import os
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..schemas import cache
from ..schemas.artifacts import MANIFEST, STAGE_VERSIONS
from ..schemas.files import read_json
from ..schemas.places import Place, Url, at_once, children, relative, remove_folder
from ..schemas.versions import Versions
from ..schemas.workspace import MODEL, Workspace


class Freed(NamedTuple):
    files: int
    bytes: int


def sweep(workspace: Workspace, also: Iterable[str] = ()) -> Freed:
    """Keeps the current artifacts, their inputs, and the work that their next build will reuse.

    The artifacts at the paths in `also` stay too.
    """
    state, root = workspace.read_state(), workspace.root
    each = at_once if isinstance(root, Url) else map
    current = [record for record in state.stages.values() if record.stage != MODEL]
    paths = {*also} | {path for r in current for path in (r.path, *r.input_paths.values())}
    names = [f"{path}/{MANIFEST}" for path in paths]
    listings = dict(zip(names, each(lambda name: _read(root / name), names), strict=True))
    used = (listings[f"{record.path}/{MANIFEST}"].get("receipts", ()) for record in current)
    names = [*{f"data/{receipt}" for receipts in used for receipt in receipts}]
    listings |= zip(names, each(lambda name: _read(root / name), names), strict=True)
    kept = {*listings} | {
        posixpath.normpath(f"{posixpath.dirname(name)}/{file['path']}")
        for name, listing in listings.items()
        for file in _files_of(listing)
    }
    stale = {name: size for name, size in _stored(workspace).items() if name not in kept}
    # Listings go first, so that none outlives its files.
    first = [name for name in stale if name.endswith(".json")]
    if isinstance(root, Url):
        _forget_copies(at_once(lambda name: _read(root / name), first), listings.values())
    for some in (first, stale.keys() - first):
        list(each(lambda name: (root / name).unlink(missing_ok=True), some))
    for folder in {(root / name).parent for name in stale}:
        if isinstance(folder, Path) and folder.name != "receipts":
            with suppress(OSError):
                folder.rmdir()
    for folder in children(workspace.ids):
        if folder.name not in state.generation.identities.values():
            remove_folder(folder)
    return Freed(len(stale), sum(stale.values()))


def prune_versions(workspace: Workspace, name: str, keep: int) -> None:
    """The published one and the newest stay. One that was refused pushes out no good one."""
    versions = Versions(workspace.root, name)
    found = {number: versions.read(number) for number in versions.numbers()}
    good = [n for n, version in found.items() if not (version and version.lineage.basis.refusal)]
    kept = {*good[-keep:], versions.current(), max(found, default=0)}
    keys = {version.manifest.key for n, version in found.items() if version and n in kept}
    for number, version in (each for each in found.items() if each[0] not in kept):
        versions.remove(number)
        if version and version.manifest.key not in keys:
            remove_folder(workspace.logs / "tensorboard" / name / version.manifest.key)


def files_under(folder: Place) -> dict[Place, Any]:
    """Each with its size and time."""
    if isinstance(folder, Url):
        return {**folder.files()}
    found = (Path(at, name) for at, _, names in os.walk(folder) for name in names)
    return {path: path.lstat() for path in found}


def _stored(workspace: Workspace) -> dict[str, int]:
    start, root = len(str(workspace.root)) + 1, workspace.root
    return {
        relative(place, root) if isinstance(place, Url) else place.as_posix()[start:]: stat.st_size
        for folder in children(workspace.data)
        if folder.name in STAGE_VERSIONS
        for place, stat in files_under(folder).items()
    }


def _read(listing: Place) -> dict[str, Any]:
    try:
        return dict(read_json(listing))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return {}


def _files_of(listing: dict[str, Any], blocks: bool = False) -> list[dict[str, Any]]:
    """A large source's blocks are of no use once they are parsed."""
    files = (each for part in listing.get("parts", ()) for each in part["files"].items())
    return [file for name, file in files if blocks or name != "block"]


def _forget_copies(stale: Iterable[dict[str, Any]], kept: Iterable[dict[str, Any]]) -> None:
    """Those in this machine's cache."""
    kept = [*kept]
    wanted = {file["checksum"] for listing in kept for file in _files_of(listing)}
    for file in (file for listing in (*stale, *kept) for file in _files_of(listing, blocks=True)):
        if file["checksum"] not in wanted:
            cache.place_of(file["checksum"]).unlink(missing_ok=True)

"""Removes those of textmill's own files that nothing refers to."""

import posixpath
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...schemas.storage import cache
from ...schemas.storage.paths import Url, at_once, children, relative
from ...schemas.workspace.artifacts import MANIFEST, STAGE_VERSIONS
from ...schemas.workspace.ownership import (
    KEY,
    files_under,
    read_listing,
    remove_events,
    remove_files,
    remove_listed,
)
from ...schemas.workspace.versions import Versions
from ...schemas.workspace.workspace import IDS_PROVENANCE, MODEL, Workspace

_LISTING = re.compile(rf"data/\w+/(receipts/{KEY}\.json|{KEY}/manifest\.json)")
# A step signs each file with the key of its call, so those of a call that was killed before it
# wrote its receipt are known too. The marks of a user's Beam runner are named after receipts.
_SIGNED = re.compile(
    rf"data/\w+/{KEY}/([\w-]+-{KEY}(-\d+\.(arrow|lz4)|\.json)|used/\w+,receipts,{KEY}\.json)"
)

# The fields of manifests and receipts, by their paths in the workspace.
Listings = dict[str, dict[str, Any]]


class Freed(NamedTuple):
    files: int
    bytes: int


def sweep(workspace: Workspace, also: Iterable[str] = ()) -> Freed:
    """Keeps the current artifacts, their inputs, and the work that their next build will reuse.

    The artifacts at the paths in `also` stay too.
    """
    state, root = workspace.read_state(), workspace.root
    current = [record for record in state.stages.values() if record.stage != MODEL]
    paths = {*also} | {path for r in current for path in (r.path, *r.input_paths.values())}
    in_use = _read_all(workspace, [f"{path}/{MANIFEST}" for path in paths])
    used = (in_use[f"{record.path}/{MANIFEST}"].get("receipts", ()) for record in current)
    in_use |= _read_all(workspace, {f"data/{receipt}" for receipts in used for receipt in receipts})
    kept = {*in_use} | _paths_in(in_use)

    unused = {name: size for name, size in _stored(workspace).items() if name not in kept}
    found = _read_all(workspace, filter(_LISTING.fullmatch, unused))
    outdated = {name: listing for name, listing in found.items() if listing}
    listed = _paths_in(outdated)
    files = [name for name in unused if name in listed or _SIGNED.fullmatch(name)]
    if isinstance(root, Url):
        _forget_copies(outdated.values(), in_use.values())
    # A listing that has lost a file counts as absent. It goes last, as it says what is ours.
    for names in (files, outdated):
        remove_files((root / name for name in names), workspace.data)

    in_ids = {*state.generation.identities.values(), *state.held_out_folders(), IDS_PROVENANCE}
    for folder in children(workspace.ids):
        if folder.name not in in_ids:
            remove_listed(folder)
    removed = [*files, *outdated]
    return Freed(len(removed), sum(unused[name] for name in removed))


def prune_versions(workspace: Workspace, name: str, keep: int) -> None:
    """The published one, the best and the newest stay. A refused one pushes out no good one."""
    versions, gate = Versions(workspace.root, name), workspace.read_state().gates.get(name)
    found = {number: versions.read(number) for number in versions.numbers()}
    good = [n for n, version in found.items() if version and not version.lineage.basis.refusal]
    kept = {*good[-keep:], versions.current(), gate and gate.best, max(found, default=0)}
    remove_versions(workspace, name, [number for number in found if number not in kept])


def remove_versions(workspace: Workspace, name: str, numbers: list[int]) -> None:
    """With their loss curves, unless a version that stays has the same key."""
    versions = Versions(workspace.root, name)
    keys = {n: read_listing(versions.path(n) / MANIFEST).get("key") for n in versions.numbers()}
    for number in numbers:
        key = keys.pop(number)
        versions.remove(number)
        if key and key not in keys.values():
            remove_events(workspace.logs / "tensorboard" / name / key)


def _stored(workspace: Workspace) -> dict[str, int]:
    start, root = len(str(workspace.root)) + 1, workspace.root
    return {
        relative(place, root) if isinstance(place, Url) else place.as_posix()[start:]: stat.st_size
        for folder in children(workspace.data)
        if folder.name in STAGE_VERSIONS
        for place, stat in files_under(folder).items()
    }


def _read_all(workspace: Workspace, names: Iterable[str]) -> Listings:
    names = list(names)
    each = at_once if isinstance(workspace.root, Url) else map
    listings = each(lambda name: read_listing(workspace.root / name), names)
    return dict(zip(names, listings, strict=True))


def _paths_in(listings: Listings) -> set[str]:
    return {
        posixpath.normpath(f"{posixpath.dirname(name)}/{file['path']}")
        for name, listing in listings.items()
        for file in _files_of(listing)
    }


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

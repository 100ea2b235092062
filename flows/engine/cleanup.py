"""Removes those of textmill's own files that nothing refers to."""

import posixpath
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...schemas.storage import cache
from ...schemas.storage.paths import Url, children, map_concurrently, relative_path
from ...schemas.workspace.artifacts import MANIFEST, STAGE_VERSIONS
from ...schemas.workspace.ownership import (
    KEY_PATTERN,
    files_under,
    read_manifest_fields,
    remove_events,
    remove_files,
    remove_manifest_files,
)
from ...schemas.workspace.versions import Versions
from ...schemas.workspace.workspace import IDS_PROVENANCE, MODEL, Workspace, WorkspaceState

# A listing is a JSON file that names other files: an artifact's manifest, or a receipt, which is
# the cache entry of one call of a step.
_LISTING = re.compile(rf"data/\w+/(receipts/{KEY_PATTERN}\.json|{KEY_PATTERN}/manifest\.json)")
# A step puts the key of its call in each file's name. So the files of a call that was killed before
# it wrote its receipt are recognised too. A user's Beam runner leaves marks named after receipts.
_STEP_OUTPUT = re.compile(
    rf"data/\w+/{KEY_PATTERN}/([\w-]+-{KEY_PATTERN}(-\d+\.(arrow|lz4)|\.json)|used/\w+,receipts,{KEY_PATTERN}\.json)"
)

Listings = dict[str, dict[str, Any]]  # the fields of each, by its path in the workspace


class Freed(NamedTuple):
    files: int
    bytes: int


def sweep(workspace: Workspace, also_keep: Iterable[str] = ()) -> Freed:
    """Keeps the current artifacts, their inputs, and the work that their next build will reuse.

    The artifacts at the paths in `also_keep` stay too.
    """
    state = workspace.read_state()
    in_use = _listings_in_use(workspace, state, also_keep)
    kept = set(in_use) | _listed_paths(in_use)
    unused = {path: size for path, size in _data_file_sizes(workspace).items() if path not in kept}

    unused_listings = _read_listings(workspace, filter(_LISTING.fullmatch, unused))
    outdated = {path: listing for path, listing in unused_listings.items() if listing}
    outdated_paths = _listed_paths(outdated)
    files = [path for path in unused if path in outdated_paths or _STEP_OUTPUT.fullmatch(path)]
    if isinstance(workspace.root, Url):
        _evict_from_cache(outdated, in_use)
    # Listings go last, as only they prove that a file is ours. One that has lost a file counts as
    # absent, so an interruption does no harm.
    remove_files((workspace.root / path for path in files), workspace.data)
    remove_files((workspace.root / path for path in outdated), workspace.data)
    _remove_unused_ids(workspace, state)
    removed = [*files, *outdated]
    return Freed(files=len(removed), bytes=sum(unused[path] for path in removed))


def prune_versions(workspace: Workspace, name: str, keep: int) -> None:
    """Keeps the published, the best and the newest version, and the last `keep` not refused."""
    versions = Versions(workspace.root, name)
    numbers = versions.numbers()
    accepted = []
    for number in numbers:
        version = versions.read(number)
        if version and not version.lineage.basis.refusal:
            accepted.append(number)
    kept = {*accepted[-keep:], versions.current(), max(numbers, default=0)}
    if gate := workspace.read_state().gates.get(name):
        kept.add(gate.best)
    remove_versions(workspace, name, [number for number in numbers if number not in kept])


def remove_versions(workspace: Workspace, name: str, numbers: list[int]) -> None:
    """Removes their loss curves too, unless a version that stays has the same key."""
    versions = Versions(workspace.root, name)
    keys = {
        number: read_manifest_fields(versions.path(number) / MANIFEST).get("key")
        for number in versions.numbers()
    }
    for number in numbers:
        key = keys.pop(number)
        versions.remove(number)
        if key and key not in keys.values():
            remove_events(workspace.logs / "tensorboard" / name / key)


def _listings_in_use(
    workspace: Workspace, state: WorkspaceState, also_keep: Iterable[str]
) -> Listings:
    records = [record for record in state.stages.values() if record.stage != MODEL]
    artifacts = set(also_keep)
    for record in records:
        artifacts.add(record.path)
        artifacts.update(record.input_paths.values())
    manifests = _read_listings(workspace, [f"{path}/{MANIFEST}" for path in artifacts])
    receipts = {
        f"data/{receipt}"
        for record in records
        for receipt in manifests[f"{record.path}/{MANIFEST}"].get("receipts", ())
    }
    return manifests | _read_listings(workspace, receipts)


def _remove_unused_ids(workspace: Workspace, state: WorkspaceState) -> None:
    in_use = {*state.generation.identities.values(), *state.held_out_folders(), IDS_PROVENANCE}
    for folder in children(workspace.ids):
        if folder.name not in in_use:
            remove_manifest_files(folder)


def _data_file_sizes(workspace: Workspace) -> dict[str, int]:
    root = workspace.root
    prefix_length = len(str(root)) + 1
    sizes = {}
    for folder in children(workspace.data):
        if folder.name not in STAGE_VERSIONS:
            continue
        for file, stat in files_under(folder).items():
            # Slicing is much faster than `Path.relative_to`.
            path = (
                relative_path(file, root)
                if isinstance(file, Url)
                else file.as_posix()[prefix_length:]
            )
            sizes[path] = stat.st_size
    return sizes


def _read_listings(workspace: Workspace, paths: Iterable[str]) -> Listings:
    paths = list(paths)
    map_paths = map_concurrently if isinstance(workspace.root, Url) else map
    listings = map_paths(lambda path: read_manifest_fields(workspace.root / path), paths)
    return dict(zip(paths, listings, strict=True))


def _listed_paths(listings: Listings) -> set[str]:
    return {
        posixpath.normpath(f"{posixpath.dirname(path)}/{file['path']}")
        for path, listing in listings.items()
        for file in _listed_files(listing)
    }


def _listed_files(listing: dict[str, Any], with_blocks: bool = False) -> list[dict[str, Any]]:
    """A large source's blocks are left out by default, being of no use once they are parsed."""
    return [
        file
        for part in listing.get("parts", ())
        for name, file in part["files"].items()
        if with_blocks or name != "block"
    ]


def _evict_from_cache(outdated: Listings, in_use: Listings) -> None:
    """Removes this machine's copies of the bucket's files that are no longer needed."""
    needed = {file["checksum"] for listing in in_use.values() for file in _listed_files(listing)}
    for listing in (outdated | in_use).values():
        for file in _listed_files(listing, with_blocks=True):
            if file["checksum"] not in needed:
                cache.entry_path(file["checksum"]).unlink(missing_ok=True)

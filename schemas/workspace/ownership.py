"""Tells the files that textmill wrote from those of the user, and removes only the former.

A workspace may share its folder with the user's files, and people put their own results beside a
model. So no folder is ever removed for its name: its files go one by one, and it goes once empty.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..storage.atomic import read_json
from ..storage.paths import Location, Url, at_once, children, follow, relative
from .artifacts import MANIFEST

# The hash that names an artifact, a call of a step, or a training.
KEY = "[0-9a-f]{16}"

# A training lists its files nowhere, but keeps them under its key, by these names.
_TRAINING_FOLDER = re.compile(f"(refresh-)?{KEY}")
_TRAINING_FILE = re.compile(
    r"(fit-\d+/)?step-\d+(-of-\d+)?\.safetensors|(progress|history)\.json|seed-\d+\.(json|weights)"
    r"|out/[^/]+"  # on its way through a bucket
)


def files_under(folder: Location) -> dict[Location, Any]:
    """Each with its size and time. Links to folders are not followed."""
    if isinstance(folder, Url):
        return {**folder.files()}
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {path: path.lstat() for path in found}


def read_listing(place: Location) -> dict[str, Any]:
    """The fields of a manifest or a receipt. Nothing if the file is absent or is neither."""
    try:
        fields = dict(read_json(place))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, TypeError):
        return {}
    return fields if {"format", "stage", "key", "parts"} <= fields.keys() else {}


def listed_files(folder: Location) -> list[Location]:
    """Those in the folder that its manifest lists, and then the manifest."""
    if not (listing := read_listing(folder / MANIFEST)):
        return []
    paths = {file["path"] for part in listing["parts"] for file in part["files"].values()}
    places = (follow(folder, path) for path in sorted(paths))
    return [*(place for place in places if place.parent == folder), folder / MANIFEST]


def unlisted_files(folder: Location) -> list[Location]:
    """What somebody else has put into a folder that has a manifest."""
    listed = set(listed_files(folder))
    return [place for place in files_under(folder) if place not in listed]


def remove_listed(folder: Location) -> None:
    """The manifest goes last, so that a removal which is cut short can be finished."""
    if files := listed_files(folder):
        remove_files(files[:-1], folder)
        remove_files(files[-1:], folder)


def training_files(folder: Location) -> dict[Location, Any]:
    """The checkpoints and progress in one folder of `training/NAME`, with sizes and times."""
    if not _TRAINING_FOLDER.fullmatch(folder.name):
        return {}
    found = files_under(folder).items()
    return {
        place: stat for place, stat in found if _TRAINING_FILE.fullmatch(relative(place, folder))
    }


def remove_training(folder: Location) -> None:
    if _TRAINING_FOLDER.fullmatch(folder.name):
        remove_files(training_files(folder), folder)


def remove_events(folder: Location) -> None:
    """TensorBoard's files of one training."""
    remove_files((file for file in children(folder) if file.name.startswith("events.out.")), folder)


def remove_files(files: Iterable[Location], top: Location) -> None:
    """Also the folders that are then empty, up to and including `top`."""
    files = list(files)
    if isinstance(top, Url):
        at_once(lambda file: file.unlink(missing_ok=True), files)
        return
    for file in files:
        file.unlink(missing_ok=True)
    parents = {Path(str(file)).parent for file in files} | {top}
    for folder in sorted(parents, key=lambda folder: -len(folder.parts)):
        with suppress(OSError):
            folder.rmdir()

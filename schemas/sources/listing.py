"""Which files a corpus names, on disks and in buckets."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from ..config.corpus import EVERY_STRING, Corpus, Reading, Source
from ..errors import TextmillError
from ..storage.paths import Location, Url, locate, relative
from ..workspace.workspace_files import is_workspace, possible_workspace, written_paths
from .bookkeeping import without_bookkeeping

_WILDCARD = re.compile(r"[*?\[]")


class Listing(NamedTuple):
    split: str
    reading: Reading
    origin: str  # the entry whose weight it has, if sources have weights


def list_files(
    corpus: Corpus, skip: Sequence[Location] = (), faults: dict[str, str] | None = None
) -> dict[Location, Listing]:
    """Each file once, with its split and how to read it. One that is listed as held out is so.

    Folders and globs pass over `skip`, so that a workspace may lie among its sources. Given
    `faults`, an entry with no files and what cannot be a source go there, and are no error.
    """
    shared = corpus.model_dump(include=set(Reading.model_fields))
    usual, weights = Reading(**shared), corpus.weights
    evaluation = Reading(text_field=[EVERY_STRING], encoding=corpus.encoding)
    files: dict[Location, Listing] = {}
    own: dict[Location, dict[str, Any]] = {}
    for split, source in _sources(corpus):
        paths = files_at(source.path, skip, "corpus", faults)
        keys = source.model_dump(exclude_unset=True, exclude={"path"})
        if weights and split == "train":
            keys["weight"] = source.path
        for path in paths:
            earlier = own.get(path, {})
            if clash := [key for key in keys if earlier.get(key, keys[key]) != keys[key]]:
                raise TextmillError(f"{path} is listed twice with different {clash[0]}. Keep one.")
            own[path] = earlier | keys
            reading = evaluation if split == "evaluation" else usual
            if told := {key: value for key, value in own[path].items() if key != "weight"}:
                reading = reading.model_copy(update=told)
            files[path] = Listing(split, reading, own[path].get("weight", ""))
    return files


def files_at(
    path: str, skip: Sequence[Location], key: str, faults: dict[str, str] | None = None
) -> list[Location]:
    """Those of a file, a folder or a glob, which the recipe names under `key`."""
    place, advice = locate(path), f"Check the paths under `{key}`."
    found = _expand_url(place, skip) if isinstance(place, Url) else _expand(place, skip)
    wrong = {str(file): fault for file in found if (fault := _fault_of(file))}
    if not found and isinstance(place, Url):
        wrong[str(place)] = f"{place}: no such object or folder. {advice}"
    elif not found:
        cause = "this folder has no files" if Path(path).is_dir() else "no such file or folder"
        wrong[str(place)] = f"{place}: {cause}. {advice}"
    if faults is not None:
        faults |= wrong
        return [file for file in found if str(file) not in wrong]
    if wrong:
        raise TextmillError(next(iter(wrong.values())))
    if not any(file.stat().st_size for file in found):
        raise TextmillError(f"{path} is empty. Give it text, or leave it out.")
    return found


def _fault_of(file: Location) -> str | None:
    if isinstance(file, Path) and not file.is_file():
        return f"{file} is a pipe, a device or a broken link. A source must be a file."
    try:
        str(file).encode()
    except UnicodeEncodeError:
        return f"{file}: this file's name is not UTF-8. Rename it."
    return None


def _sources(corpus: Corpus) -> Iterator[tuple[str, Source]]:
    yield from (("train", source) for source in corpus.sources)
    yield from (("evaluation", Source(path=path)) for path in corpus.overlap.files)
    for split in ("validation", "test"):
        paths: Any = getattr(corpus, split)
        if isinstance(paths, list):
            yield from ((split, Source(path=path)) for path in paths)


def _expand(path: Path, skip: Sequence[Location]) -> list[Location]:
    """The files that a source names. Folders and globs leave out hidden files, as a shell does."""
    if path.is_file():
        return [path]
    # The part of the path that exists is literal, even if a folder's name has brackets.
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    on_disk = (place for place in skip if isinstance(place, Path))
    passed_over: set[Location] = {place for place in on_disk if not root.is_relative_to(place)}
    found = set(_walk(root, path.relative_to(root).parts, passed_over))
    return without_bookkeeping(sorted(found, key=str), root)


def _walk(root: Path, pattern: Sequence[str], passed_over: set[Location]) -> Iterator[Path]:
    """Each folder is read once however many links lead to it, by its real path if that matches."""
    pattern = [*pattern, "**"]  # a folder that matches is searched to any depth
    direct, linked = [(root, 0)], deque[tuple[Path, int]]()
    visited = set[tuple[Path, int]]()
    if is_workspace(root.parent):
        passed_over = passed_over | {*written_paths(root.parent)}
    while direct or linked:
        folder, matched = direct.pop() if direct else linked.popleft()
        if (state := (folder.resolve(), matched)) in visited:
            continue
        visited.add(state)
        if is_workspace(folder):
            passed_over = passed_over | {*written_paths(folder)}
        name, is_last = pattern[matched], matched == len(pattern) - 1
        if name == "**" and not is_last:
            direct.append((folder, matched + 1))
        following = matched if name == "**" else matched + 1
        for path in _entries(folder, name):
            if path in passed_over:
                continue
            if path.is_dir():
                (linked if path.is_symlink() else direct).append((path, following))
            elif all(rest == "**" for rest in pattern[following:]):
                yield path


def _entries(folder: Path, pattern: str) -> list[Path]:
    """Those whose names fit one part of a glob."""
    if not _WILDCARD.search(pattern):
        return [folder / pattern] if os.path.lexists(folder / pattern) else []
    try:
        names = sorted(path.name for path in folder.iterdir())
    except OSError as error:
        raise TextmillError(f"{folder}: cannot list this folder: {error.strerror}.") from None
    return [folder / name for name in names if name != "lost+found" and _fits(name, pattern)]


def _fits(name: str, pattern: str) -> bool:
    is_hidden = name.startswith(".") and not pattern.startswith(".")
    return not is_hidden and fnmatchcase(name, pattern)


def _expand_url(url: Url, skip: Sequence[Location]) -> list[Location]:
    names = url.key.split("/")
    # Asking what a bucket itself is takes a permission that readers of its objects lack.
    if len(names) > 1 and url.is_file():
        return [url]
    fixed = next((n for n, name in enumerate(names) if n and _WILDCARD.search(name)), len(names))
    if fixed < len(names) and url.exists():
        fixed = len(names)
    root = replace(url, key="/".join(names[:fixed]))
    passed_over = [place for place in skip if not root.is_relative_to(place)]
    files = root.files()
    for folder in {possible_workspace(file) for file in files}:
        if folder and is_workspace(folder):
            passed_over += [
                place for place in written_paths(folder) if not root.is_relative_to(place)
            ]
    found = [
        file
        for file in files
        if _matches(relative(file, root).split("/"), names[fixed:])
        and not any(map(file.is_relative_to, passed_over))
    ]
    return without_bookkeeping(sorted(found), root)


def _matches(names: list[str], pattern: list[str]) -> bool:
    """Whether a path, or a folder on it, fits a glob. A hidden name must be asked for."""
    reached = {0}  # how many of the names the pattern so far may stand for
    for part in [*pattern, "**"]:
        if part != "**":
            reached = {n + 1 for n in reached if n < len(names) and _fits(names[n], part)}
            continue
        for number, name in enumerate(names):
            if number in reached and _fits(name, part):
                reached.add(number + 1)
    return len(names) in reached

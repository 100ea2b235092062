"""Which files a corpus names, on disks and in buckets."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from .errors import TextmillError
from .places import Place, Url, locate, relative
from .settings import Corpus, Reading, Source


def list_files(corpus: Corpus, skip: Sequence[Place] = ()) -> dict[Place, tuple[str, Reading]]:
    """Each file once, with its split and how to read it. One that is listed as held out is so.

    Folders and globs pass over `skip`, so that a workspace may lie among its sources.
    """
    splits: dict[Place, str] = {}
    own: dict[Place, dict[str, Any]] = {}
    for split, source in _sources(corpus):
        place = locate(source.path)
        paths = _expand_url(place, skip) if isinstance(place, Url) else _expand(place, skip)
        keys = source.model_dump(exclude_unset=True, exclude={"path"})
        for path in paths:
            if isinstance(path, Path):
                _require_plain_file(path)
            earlier = own.get(path, {})
            if clash := [key for key in keys if earlier.get(key, keys[key]) != keys[key]]:
                raise TextmillError(f"{path} is listed twice with different {clash[0]}. Keep one.")
            splits[path], own[path] = split, earlier | keys
        if not any(path.stat().st_size for path in paths):
            raise TextmillError(f"{source.path} is empty. Give it text, or leave it out.")
    shared = corpus.model_dump(include=set(Reading.model_fields))
    return {path: (split, Reading(**shared | own[path])) for path, split in splits.items()}


def _require_plain_file(path: Path) -> None:
    if not path.is_file():
        raise TextmillError(
            f"{path} is a pipe, a device or a broken link. A source must be a file."
        )
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise TextmillError(f"{path}: this file's name is not UTF-8. Rename it.") from None


def _sources(corpus: Corpus) -> Iterator[tuple[str, Source]]:
    yield from (("train", source) for source in corpus.sources)
    for split in ("validation", "test"):
        paths: Any = getattr(corpus, split)
        if isinstance(paths, list):
            yield from ((split, Source(path=path)) for path in paths)


def _expand(path: Path, skip: Sequence[Place]) -> list[Place]:
    """The files that a source names. Folders and globs leave out hidden files, as a shell does."""
    if path.is_file():
        return [path]
    # The part of the path that exists is literal, even if a folder's name has brackets.
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    found = []
    for match in glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True):  # noqa: PTH207
        found += _files_in(root / match)
    passed_over = {
        place for place in skip if isinstance(place, Path) and not root.is_relative_to(place)
    }
    found = [file for file in found if passed_over.isdisjoint((file, *file.parents))]
    if not found:
        cause = "this folder has no files" if root == path else "no such file or folder"
        raise TextmillError(f"{path}: {cause}. Check the paths under `corpus`.")
    return [*sorted(set(found))]


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]

    def refuse(error: OSError) -> None:
        raise TextmillError(f"{error.filename}: cannot list this folder: {error.strerror}.")

    found, visited = [], set()
    for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        visited.add(Path(folder).resolve())
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and Path(folder, name).resolve() not in visited
        ]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return found


def _expand_url(url: Url, skip: Sequence[Place]) -> list[Place]:
    if url.is_file():
        return [url]
    names = url.key.split("/")
    fixed = next(
        (n for n, name in enumerate(names) if n and re.search(r"[*?\[]", name)), len(names)
    )
    fixed = len(names) if url.exists() else fixed
    root = replace(url, key="/".join(names[:fixed]))
    passed_over = [place for place in skip if not root.is_relative_to(place)]
    found = [
        file
        for file in root.files()
        if _matches(relative(file, root).split("/"), names[fixed:])
        and not any(map(file.is_relative_to, passed_over))
    ]
    if not found:
        raise TextmillError(f"{url}: no such object or folder. Check the paths under `corpus`.")
    return [*sorted(found)]


def _matches(names: list[str], pattern: list[str]) -> bool:
    """Whether a path, or a folder on it, fits a glob. A hidden name must be asked for."""
    if not pattern:
        return not any(name.startswith(".") for name in names)
    if not names or (names[0].startswith(".") and not pattern[0].startswith(".")):
        return pattern[0] == "**" and _matches(names, pattern[1:])
    if pattern[0] == "**":
        return _matches(names, pattern[1:]) or _matches(names[1:], pattern)
    return fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])

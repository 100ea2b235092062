"""Expands a corpus's files, folders and globs into a list of files, on disks and in buckets."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from ..config.corpus import EVERY_STRING, Corpus, ReadOptions, Source
from ..errors import TextmillError
from ..storage.paths import Location, Url, locate, relative_path
from ..workspace.workspace_files import is_workspace, possible_workspace, written_paths
from .bookkeeping import without_bookkeeping

_WILDCARD = re.compile(r"[*?\[]")


class FileListing(NamedTuple):
    """What the recipe says about one file."""

    split: str
    reading: ReadOptions
    origin: str  # the entry of `corpus.sources` whose weight applies, if the sources have weights


def list_files(
    corpus: Corpus, skip: Sequence[Location] = (), faults: dict[str, str] | None = None
) -> dict[Location, FileListing]:
    """Lists each file once. A file that is both a source and held out counts as held out.

    Folders and globs leave out the paths in `skip`, so that a workspace may lie among its sources.
    If `faults` is given, an entry that matches nothing or a file that cannot be a source is
    recorded there by its path, and raises no error.
    """
    corpus_reading = ReadOptions(**corpus.model_dump(include=set(ReadOptions.model_fields)))
    evaluation_reading = ReadOptions(text_field=[EVERY_STRING], encoding=corpus.encoding)
    has_weights = bool(corpus.weights)
    files: dict[Location, FileListing] = {}
    options_by_file: dict[Location, dict[str, Any]] = {}
    for split, source in _sources_with_splits(corpus):
        paths = files_at(source.path, skip, "corpus", faults)
        source_options = source.model_dump(exclude_unset=True, exclude={"path"})
        if has_weights and split == "train":
            # The entry stands for its weight, so a file under two entries is a conflict.
            source_options["weight"] = source.path
        for path in paths:
            earlier_options = options_by_file.get(path, {})
            if conflicts := conflicting_keys(source_options, earlier_options):
                raise TextmillError(
                    f"{path} is listed twice with different {conflicts[0]}. Keep one."
                )
            options = earlier_options | source_options
            options_by_file[path] = options
            reading = evaluation_reading if split == "evaluation" else corpus_reading
            if overrides := {key: value for key, value in options.items() if key != "weight"}:
                reading = reading.model_copy(update=overrides)
            files[path] = FileListing(split, reading, origin=options.get("weight", ""))
    return files


def conflicting_keys(options: dict[str, Any], others: dict[str, Any]) -> list[str]:
    return [key for key, value in options.items() if key in others and others[key] != value]


def files_at(
    path: str, skip: Sequence[Location], key: str, faults: dict[str, str] | None = None
) -> list[Location]:
    """Lists the files of one file name, folder or glob, which the recipe gives under `key`."""
    location = locate(path)
    files = _expand_url(location, skip) if isinstance(location, Url) else _expand(location, skip)
    problems = {}
    for file in files:
        if problem := _problem_with(file):
            problems[str(file)] = problem
    if not files:
        cause = _why_no_files(location)
        problems[str(location)] = f"{location}: {cause}. Check the paths under `{key}`."
    if faults is not None:
        faults |= problems
        return [file for file in files if str(file) not in problems]
    if problems:
        raise TextmillError(next(iter(problems.values())))
    if not any(file.stat().st_size for file in files):
        raise TextmillError(f"{path} is empty. Give it text, or leave it out.")
    return files


def _why_no_files(location: Location) -> str:
    if isinstance(location, Url):
        return "no such object or folder"
    return "this folder has no files" if location.is_dir() else "no such file or folder"


def _problem_with(file: Location) -> str | None:
    if isinstance(file, Path) and not file.is_file():
        return f"{file} is a pipe, a device or a broken link. A source must be a file."
    try:
        str(file).encode()
    except UnicodeEncodeError:
        return f"{file}: this file's name is not UTF-8. Rename it."
    return None


def _sources_with_splits(corpus: Corpus) -> Iterator[tuple[str, Source]]:
    yield from (("train", source) for source in corpus.sources)
    yield from (("evaluation", Source(path=path)) for path in corpus.overlap.files)
    for split, held_out in (("validation", corpus.validation), ("test", corpus.test)):
        if isinstance(held_out, list):
            yield from ((split, Source(path=path)) for path in held_out)


def _expand(path: Path, skip: Sequence[Location]) -> list[Location]:
    """Lists a local source. Folders and globs leave out hidden files, as a shell does."""
    if path.is_file():
        return [path]
    # The part of the path that exists is literal, even if a folder's name has brackets.
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    skipped: set[Location] = {
        other for other in skip if isinstance(other, Path) and not root.is_relative_to(other)
    }
    files = set(_walk(root, path.relative_to(root).parts, skipped))
    return without_bookkeeping(sorted(files, key=str), root)


def _walk(root: Path, pattern: Sequence[str], skipped: set[Location]) -> Iterator[Path]:
    """Yields the files under `root` that match the parts of a glob.

    Each folder is read once, however many symbolic links lead to it. Links are followed last, so a
    folder is listed under its real path if that matches.
    """
    pattern = [*pattern, "**"]  # a folder that matches is searched to any depth
    # Each pending item is a folder, and the index of the pattern's part that its entries must fit.
    pending = [(root, 0)]
    pending_links: deque[tuple[Path, int]] = deque()
    visited: set[tuple[Path, int]] = set()
    if is_workspace(root.parent):
        skipped = skipped.union(written_paths(root.parent))
    while pending or pending_links:
        folder, index = pending.pop() if pending else pending_links.popleft()
        visit = (folder.resolve(), index)
        if visit in visited:
            continue
        visited.add(visit)
        if is_workspace(folder):
            skipped = skipped.union(written_paths(folder))
        part = pattern[index]
        if part == "**" and index < len(pattern) - 1:
            pending.append((folder, index + 1))  # `**` may stand for no folder at all
        next_index = index if part == "**" else index + 1
        for path in _matching_entries(folder, part):
            if path in skipped:
                continue
            if path.is_dir():
                queue = pending_links if path.is_symlink() else pending
                queue.append((path, next_index))
            elif all(remaining == "**" for remaining in pattern[next_index:]):
                yield path


def _matching_entries(folder: Path, part: str) -> list[Path]:
    if not _WILDCARD.search(part):
        return [folder / part] if os.path.lexists(folder / part) else []
    try:
        names = sorted(path.name for path in folder.iterdir())
    except OSError as error:
        raise TextmillError(f"{folder}: cannot list this folder: {error.strerror}.") from None
    return [folder / name for name in names if name != "lost+found" and _name_matches(name, part)]


def _name_matches(name: str, part: str) -> bool:
    """Whether a name fits one part of a glob. A hidden name needs a part that starts with a dot."""
    is_hidden = name.startswith(".") and not part.startswith(".")
    return not is_hidden and fnmatchcase(name, part)


def _expand_url(url: Url, skip: Sequence[Location]) -> list[Location]:
    parts = url.key.split("/")
    # Asking what a bucket itself is takes a permission that readers of its objects lack.
    if len(parts) > 1 and url.is_file():
        return [url]
    wildcards = [index for index in range(1, len(parts)) if _WILDCARD.search(parts[index])]
    is_glob = bool(wildcards) and not url.exists()
    literal_parts = wildcards[0] if is_glob else len(parts)
    root = replace(url, key="/".join(parts[:literal_parts]))
    pattern = parts[literal_parts:]

    objects = root.files()
    skipped = list(skip)
    for folder in {possible_workspace(file) for file in objects}:
        if folder and is_workspace(folder):
            skipped += written_paths(folder)
    skipped = [path for path in skipped if not root.is_relative_to(path)]
    files = [
        file
        for file in objects
        if _path_matches(relative_path(file, root).split("/"), pattern)
        and not any(map(file.is_relative_to, skipped))
    ]
    return without_bookkeeping(sorted(files), root)


def _path_matches(names: list[str], pattern: list[str]) -> bool:
    """Whether a path, or one of the folders on it, fits a glob."""
    matched_lengths = {0}  # each number of leading names that the pattern so far can match
    for part in [*pattern, "**"]:
        if part == "**":
            for index, name in enumerate(names):
                if index in matched_lengths and _name_matches(name, part):
                    matched_lengths.add(index + 1)
        else:
            matched_lengths = {
                length + 1
                for length in matched_lengths
                if length < len(names) and _name_matches(names[length], part)
            }
    return len(names) in matched_lengths

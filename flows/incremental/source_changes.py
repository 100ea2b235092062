"""Compares the source files that a run finds with those that the ledger has recorded."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...schemas.config.corpus import AUTO_SHARES, MIN_HELD_OUT_BYTES, Corpus, share_to_hold_out
from ...schemas.config.recipe import Recipe
from ...schemas.errors import TextmillError
from ...schemas.plugins import PluginError
from ...schemas.sources.file_segments import FileSegment
from ...schemas.sources.listing import list_files
from ...schemas.storage.paths import Location, lies_in, locate
from ...schemas.workspace.artifacts import Manifest, Part
from ...schemas.workspace.ledger import Ledger, LedgerEntry, ReadinessCheck, UnreadableFile
from ...schemas.workspace.workspace import Workspace
from ..report.formatting import counters_line

MAX_FILES_SHOWN = 5
# What follows a file's path in an error of the `documents` stage.
_FILE_ERROR = re.compile(r", (?:line|row) \d+: | (?P<changed>changed) while it was read")


class NoTextYet(TextmillError):
    """No source of a refresh has any text yet."""


class SourceChanges:
    """The ledger as this run will leave it, and the files that the run reads."""

    def __init__(
        self,
        corpus: Corpus,
        workspace: Workspace,
        is_ready: ReadinessCheck | None,
        barriers: Collection[int],
    ):
        """A run that keeps the ids passes `is_ready`. It sets a bad file aside, and goes on.

        `barriers` are the batches after which text is new to a model or to the ids. Compaction
        does not merge batches across them.
        """
        self._corpus = corpus
        self._workspace = workspace
        self._tolerates_bad_files = is_ready is not None
        self._listing_errors: dict[str, str] = {}  # by the source's path
        self._listings = list_files(
            corpus, workspace.paths_to_skip(), self._listing_errors if is_ready else None
        )
        self._previous = Ledger.read(workspace.ledger)
        self._refuse_lost_folders()
        self.ledger = self._ledger_before_scan(barriers).updated(self._listings, is_ready)
        if is_ready and self.ledger.batches > self._previous.batches:
            self.ledger = self.ledger.compacted(barriers)
        if self.ledger.excluded != self._previous.excluded:
            # An id of the form FILE:LINE refers to the documents that `show` last printed.
            self._find_excluded_texts(self._previous_partitions)
        self.files = self.ledger.files(self._listings)

    @property
    def corpus(self) -> Corpus:
        """The corpus's settings, with `validation: auto` resolved to a share."""
        if self._corpus.validation != "auto":
            return self._corpus
        share = self.ledger.validation or AUTO_SHARES[0]
        return self._corpus.model_copy(update={"validation": share})

    def transform_arguments(self) -> dict[str, Any]:
        """The arguments of `ReadDocuments`. A file whose last good text is lost gives no text."""
        from ...transforms.corpus.last_good import LastGood

        unreadable = [file.path for file in self.files if isinstance(file, UnreadableFile)]
        last_good = LastGood.of(unreadable, self._previous_partitions if unreadable else [])
        if lost := set(unreadable).difference(last_good.partitions):
            self._set_entries(
                {path: replace(self.ledger.entries[path], pieces=[]) for path in lost}
            )
        if not self.files:
            raise NoTextYet("\n".join(["No source has any text yet.", *self.problems()]))
        return {
            "files": self.files,
            "excluded": self.ledger.excluded,
            "excluded_texts": self.ledger.excluded_texts,
            "last_good": last_good,
        }

    def set_aside(self, error: TextmillError) -> bool:
        """The files that an error of the `documents` stage names go back to their last good text.

        Returns whether any did. Only a run that keeps the ids sets files aside.
        """
        if isinstance(error, PluginError) or not self._tolerates_bad_files:
            return False
        paths = {file.path for file in self.files}
        entries = {}
        for line in str(error).split("\n"):
            for match in _FILE_ERROR.finditer(line):
                path = line[: match.start()]
                if path not in paths:
                    continue
                # A file without a stamp is read again by the next run.
                stamp = [] if match["changed"] else self.ledger.entries[path].stamp
                previous = self._previous.entries.get(path)
                entries[path] = LedgerEntry(stamp, previous.pieces if previous else [], fault=line)
        self._set_entries(entries)
        return bool(entries)

    def revise(self, documents: Manifest, keeps_ids: bool, rebuilds: bool) -> bool:
        """Updates what depends on the parsed text: the excluded texts and the validation share.

        Returns whether they changed, in which case the `documents` stage must run again.
        """
        before = (self.corpus, self.ledger.excluded_texts)
        if self.ledger.excluded or self.ledger.excluded_copies:
            self._find_excluded_texts(documents.parts)
        if self._corpus.validation == "auto" and (rebuilds or self._may_split_anew(documents)):
            self._choose_validation_share(documents, keeps_ids)
        return before != (self.corpus, self.ledger.excluded_texts)

    def commit(self) -> None:
        if self.ledger != self._previous:
            self.ledger.write(self._workspace.ledger)

    def news(self) -> str | None:
        """Counts the files and exclusions that have changed, in one line."""
        before = _segments_by_path(self._previous)
        now = _segments_by_path(self.ledger)
        changed = [path for path in now if path in before and now[path] != before[path]]
        grown = [path for path in changed if now[path][: len(before[path])] == before[path]]
        excluded_before = set(self._previous.excluded)
        excluded_now = set(self.ledger.excluded)
        counts = {
            "files new": len(now.keys() - before.keys()),
            "files grown": len(grown),
            "files changed": len(changed) - len(grown),
            "files gone": len(before.keys() - now.keys()),
            "ids excluded": len(excluded_now - excluded_before),
            "ids no longer excluded": len(excluded_before - excluded_now),
        }
        return counters_line({name: count for name, count in counts.items() if count}) or None

    def problems(self) -> list[str]:
        """A line for each source that is empty, and each file that is unreadable or unfinished."""
        lines = []
        for error in self._listing_errors.values():
            without_advice = error.partition(" Check the paths")[0]
            lines.append(f"Nothing to read: {without_advice}")
        unreadable = [entry for entry in self.ledger.entries.values() if entry.fault]
        for entry in unreadable[:MAX_FILES_SHOWN]:
            remark = " Its last good text stays." if entry.pieces else ""
            lines.append(f"Set aside: {entry.fault}{remark}")
        if len(unreadable) > MAX_FILES_SHOWN:
            lines.append(f"`textmill status` lists {len(unreadable) - MAX_FILES_SHOWN:,} more.")
        unfinished = [path for path, entry in self.ledger.entries.items() if entry.unfinished]
        for path in unfinished[:MAX_FILES_SHOWN]:
            lines.append(f"The last line of {path} is unfinished, and waits.")
        return lines

    def _ledger_before_scan(self, barriers: Collection[int]) -> Ledger:
        """The previous ledger, with this run's settings and exclusions."""
        previous = self._previous
        settings = self._corpus.model_dump(mode="json", exclude_unset=True, exclude={"exclude"})
        # If the ledger was lost, the files get the last barrier's batch, so no text counts as new.
        batches = previous.batches or max(barriers, default=1) - 1
        excluded = _excluded_ids(self._corpus)
        ledger = replace(previous, batches=batches, excluded=excluded, corpus=settings)
        if settings == previous.corpus and not self._corpus.references:
            return ledger
        # Other settings, or an edit to the user's reader, may make an unreadable file readable.
        retried = {
            path: replace(entry, stamp=[])
            for path, entry in previous.entries.items()
            if entry.fault
        }
        return ledger.with_entries(retried)

    def _may_split_anew(self, documents: Manifest) -> bool:
        if self._previous.validation is None:  # text that was split before keeps that split
            return bool(self.news())
        record = self._workspace.read_state().stages.get("documents")
        return not record or record.key != documents.key

    def _choose_validation_share(self, documents: Manifest, keeps_ids: bool) -> None:
        """Within a generation the share can only grow, and only if too little is held out."""
        count, size = size_of_text(documents)
        share = self.corpus.share("validation")
        holds_out_enough = share * size > 2 * MIN_HELD_OUT_BYTES
        if not (keeps_ids and self._previous.batches and holds_out_enough):
            max_share = max(AUTO_SHARES[0], (1 - self._corpus.share("test")) / 2)
            target = min(share_to_hold_out(count, size), max_share)
            share = max(share, target) if keeps_ids else target
        self.ledger = replace(self.ledger, validation=share)

    def _find_excluded_texts(self, partitions: Sequence[Part]) -> None:
        from ...schemas.arrow.tables import document_names
        from ...transforms.corpus.exclusions import excluded_rows, find_excluded_texts

        ids = self.ledger.excluded
        texts = find_excluded_texts(partitions, ids, self.ledger.excluded_texts)
        tables = excluded_rows(partitions) if ids else ()
        dropped = {id for table in tables for id in document_names(table).to_pylist()}
        copies = sorted(dropped.difference(ids))
        self.ledger = replace(self.ledger, excluded_texts=texts, excluded_copies=copies)

    def _set_entries(self, entries: dict[str, LedgerEntry]) -> None:
        self.ledger = self.ledger.with_entries(entries)
        self.files = self.ledger.files(self._listings)

    @cached_property
    def _previous_partitions(self) -> list[Part]:
        manifest = self._workspace.current("documents")
        return manifest.parts if manifest else []

    def _refuse_lost_folders(self) -> None:
        """A disk that is not mounted must not pass for a deletion of all that was on it."""
        for source in map(locate, self._listing_errors):
            # The nearest folder that had files. No file lies below a part that has a wildcard.
            folder = source
            while folder != folder.parent and not self._had_files_in(folder):
                folder = folder.parent
            was_a_file = str(source) in self._previous.entries
            if not was_a_file and self._had_files_in(folder) and not folder.exists():
                raise TextmillError(
                    f"{folder} is gone, with all its files. Bring it back, or take it out of "
                    "corpus.sources."
                )

    def _had_files_in(self, folder: Location) -> bool:
        files = map(locate, self._previous.entries)
        return any(file != folder and lies_in(file, folder) for file in files)


def size_of_text(documents: Manifest, with_excluded: bool = False) -> tuple[int, int]:
    """The number of the kept documents of all splits, and their bytes."""
    from ...schemas.arrow.tables import Split

    count = size = 0
    for part in documents.parts:
        splits = part.table("selection")["split"].to_numpy()
        is_counted = splits <= Split.TEST
        if with_excluded:
            is_counted |= splits == Split.EXCLUDED
        count += int(is_counted.sum())
        size += int(part.columns("documents", "size")["size"].to_numpy()[is_counted].sum())
    return count, size


def without_empty_sources(recipe: Recipe, empty_paths: Collection[str]) -> Recipe:
    """While a source of a refresh has no files, the other sources have its share of training."""
    corpus = recipe.corpus
    weights = corpus.weights
    filled = [source for source in corpus.sources if str(locate(source.path)) not in empty_paths]
    if not weights or not filled or len(filled) == len(corpus.sources):
        return recipe
    weighted = [source.model_copy(update={"weight": weights[source.path]}) for source in filled]
    return recipe.model_copy(update={"corpus": corpus.model_copy(update={"sources": weighted})})


def _segments_by_path(ledger: Ledger) -> dict[str, list[FileSegment]]:
    return {path: entry.pieces for path, entry in ledger.entries.items() if entry.pieces}


def _excluded_ids(corpus: Corpus) -> list[str]:
    if not (corpus.exclude or corpus.exclude_files):
        return []
    from ...transforms.corpus.exclusions import excluded_ids

    return excluded_ids(corpus)

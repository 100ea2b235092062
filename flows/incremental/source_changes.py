"""The sources as one run finds them, against what the ledger has of them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...schemas.config.corpus import AUTO_SHARES, LEAST_HELD_OUT_BYTES, Corpus, share_to_hold_out
from ...schemas.config.recipe import Recipe
from ...schemas.errors import TextmillError
from ...schemas.plugins import PluginError
from ...schemas.sources.listing import list_files
from ...schemas.storage.paths import locate
from ...schemas.workspace.artifacts import Manifest, Part
from ...schemas.workspace.ledger import Entry, IsReady, Ledger, UnreadableFile
from ...schemas.workspace.workspace import Workspace
from ..report.formatting import counters_line

FAULTS_SHOWN = 5


class NoText(TextmillError):
    """A stream has not begun."""


class SourceChanges:
    """With `is_ready` it is a stream's: no one file is a reason to stop."""

    def __init__(
        self,
        corpus: Corpus,
        workspace: Workspace,
        is_ready: IsReady | None,
        barriers: Collection[int],
    ):
        """`barriers` are the batches after which text is new to a model or to the ids."""
        self._corpus, self._workspace, self._is_stream = corpus, workspace, is_ready is not None
        self._faults: dict[str, str] = {}
        self._listed = list_files(
            corpus, workspace.not_sources(), self._faults if is_ready else None
        )
        self._known = known = Ledger.read(workspace.ledger)
        self._refuse_lost_folders()
        settings = corpus.model_dump(mode="json", exclude_unset=True, exclude={"exclude"})
        ledger = replace(
            known,
            batches=known.batches or max(barriers, default=1) - 1,  # if it is lost, no text is new
            excluded=_excluded(corpus),
            corpus=settings,
        )
        # What could not be read may be readable now, as also after an edit to the user's reader.
        if settings != known.corpus or corpus.references:
            faulty = {path: entry for path, entry in known.entries.items() if entry.fault}
            ledger = ledger.having({path: replace(e, stamp=[]) for path, e in faulty.items()})
        self.ledger = ledger.updated(self._listed, is_ready)
        if is_ready and self.ledger.batches > known.batches:
            self.ledger = self.ledger.compacted(barriers)
        if self.ledger.excluded != known.excluded:  # a FILE:LINE means what `show` last printed
            self._find_excluded_texts(self._last_partitions)
        self.files = self.ledger.files(self._listed)

    @property
    def corpus(self) -> Corpus:
        """With the share that `validation: auto` has come to."""
        if self._corpus.validation != "auto":
            return self._corpus
        share = self.ledger.validation or AUTO_SHARES[0]
        return self._corpus.model_copy(update={"validation": share})

    def transform_arguments(self) -> dict[str, Any]:
        """Those of `ReadDocuments`. A file whose last good text is lost has no text."""
        from ...transforms.corpus.last_good import LastGood

        paths = [file.path for file in self.files if isinstance(file, UnreadableFile)]
        last_good = LastGood.of(paths, self._last_partitions if paths else [])
        if lost := set(paths).difference(last_good.partitions):
            self._set_entries(
                {path: replace(self.ledger.entries[path], pieces=[]) for path in lost}
            )
        if not self.files:
            raise NoText("\n".join(["No source has any text yet.", *self.problems()]))
        return {
            "files": self.files,
            "excluded": self.ledger.excluded,
            "excluded_texts": self.ledger.excluded_texts,
            "last_good": last_good,
        }

    def set_aside(self, error: TextmillError) -> bool:
        """The files that an error of the `documents` stage names go back to their last good text.

        Only in a stream. False if the error names none.
        """
        if isinstance(error, PluginError):
            return False
        entries, paths = {}, {file.path for file in self.files} if self._is_stream else set[str]()
        for line in str(error).split("\n"):
            for said in re.finditer(r", (?:line|row) \d+: | (changed) while it was read", line):
                if (path := line[: said.start()]) in paths:
                    known = self._known.entries.get(path)
                    stamp = [] if said[1] else self.ledger.entries[path].stamp  # [] is read again
                    entries[path] = Entry(stamp, known.pieces if known else [], fault=line)
        self._set_entries(entries)
        return bool(entries)

    def revise(self, documents: Manifest, keeps_ids: bool, rebuilds: bool) -> bool:
        """Takes in what only parsed text can tell. True if the stage must then be run again."""
        before = self.corpus, self.ledger.excluded_texts
        if self.ledger.excluded or self.ledger.excluded_copies:
            self._find_excluded_texts(documents.parts)
        if self._corpus.validation == "auto" and (rebuilds or self._may_split_anew(documents)):
            self._choose_share(documents, keeps_ids)
        return before != (self.corpus, self.ledger.excluded_texts)

    def _may_split_anew(self, documents: Manifest) -> bool:
        if self._known.validation is None:  # text that was split before keeps that split
            return bool(self.news())
        last = self._workspace.read_state().stages.get("documents")
        return not last or last.key != documents.key

    def _choose_share(self, documents: Manifest, keeps_ids: bool) -> None:
        """Within a generation it changes only if it leaves too little to judge a model on."""
        (count, size), share = size_of_text(documents), self.corpus.share("validation")
        room = max(AUTO_SHARES[0], (1 - self._corpus.share("test")) / 2)
        if not (keeps_ids and self._known.batches and share * size > 2 * LEAST_HELD_OUT_BYTES):
            wanted = min(share_to_hold_out(count, size), room)
            share = max(share, wanted) if keeps_ids else wanted
        self.ledger = replace(self.ledger, validation=share)

    def _find_excluded_texts(self, partitions: Sequence[Part]) -> None:
        from ...schemas.arrow.tables import document_names
        from ...transforms.corpus.exclusions import excluded_rows, find_texts

        names = self.ledger.excluded
        texts = find_texts(partitions, names, self.ledger.excluded_texts)
        rows = excluded_rows(partitions) if names else ()
        copies = {name for table in rows for name in document_names(table).to_pylist()}
        self.ledger = replace(
            self.ledger, excluded_texts=texts, excluded_copies=sorted(copies.difference(names))
        )

    def _set_entries(self, entries: dict[str, Entry]) -> None:
        self.ledger = self.ledger.having(entries)
        self.files = self.ledger.files(self._listed)

    @cached_property
    def _last_partitions(self) -> list[Part]:
        manifest = self._workspace.current("documents")
        return manifest.parts if manifest else []

    def commit(self) -> None:
        if self.ledger != self._known:
            self.ledger.write(self._workspace.ledger)

    def news(self) -> str | None:
        before, now = (
            {path: entry.pieces for path, entry in ledger.entries.items() if entry.pieces}
            for ledger in (self._known, self.ledger)
        )
        changed = [path for path in now if path in before and now[path] != before[path]]
        grown = sum(now[path][: len(before[path])] == before[path] for path in changed)
        counts = {
            "files new": len(now.keys() - before.keys()),
            "files grown": grown,
            "files changed": len(changed) - grown,
            "files gone": len(before.keys() - now.keys()),
            "ids excluded": len({*self.ledger.excluded} - {*self._known.excluded}),
            "ids no longer excluded": len({*self._known.excluded} - {*self.ledger.excluded}),
        }
        return counters_line({name: count for name, count in counts.items() if count}) or None

    def problems(self) -> list[str]:
        entries = self.ledger.entries
        faults = [
            f"Set aside: {entry.fault}" + (" Its last good text stays." if entry.pieces else "")
            for entry in entries.values()
            if entry.fault
        ]
        unlisted = [fault.partition(" Check the paths")[0] for fault in self._faults.values()]
        lines = [*(f"Nothing to read: {fault}" for fault in unlisted), *faults[:FAULTS_SHOWN]]
        if len(faults) > FAULTS_SHOWN:
            lines.append(f"`textmill status` lists {len(faults) - FAULTS_SHOWN:,} more.")
        waiting = [path for path, entry in entries.items() if entry.unfinished][:FAULTS_SHOWN]
        return lines + [f"The last line of {path} is unfinished, and waits." for path in waiting]

    def _refuse_lost_folders(self) -> None:
        """A disk that is not mounted must not pass for a deletion of all that was on it."""
        for folder in map(locate, self._faults):
            while re.search(r"[*?]", folder.name) or re.search(r"[*?]", folder.parent.name):
                folder = folder.parent
            known = map(locate, self._known.entries)
            if not folder.exists() and any(p != folder and p.is_relative_to(folder) for p in known):  # pyright: ignore
                raise TextmillError(
                    f"{folder} is gone, with all its files. Bring it back, or take it out of "
                    "corpus.sources."
                )


def size_of_text(documents: Manifest, with_excluded: bool = False) -> tuple[int, int]:
    """The number of the kept documents of all splits, and their bytes."""
    from ...schemas.arrow.tables import Split

    count = size = 0
    for part in documents.parts:
        splits = part.table("selection")["split"].to_numpy()
        is_counted = (splits <= Split.TEST) | (with_excluded & (splits == Split.EXCLUDED))
        count += int(is_counted.sum())
        size += int(part.columns("documents", "size")["size"].to_numpy()[is_counted].sum())
    return count, size


def without_empty_sources(recipe: Recipe, faults: Collection[str]) -> Recipe:
    """While a stream's source has no files, the others have its share of training."""
    weights, sources = recipe.corpus.weights, recipe.corpus.sources
    filled = [source for source in sources if str(locate(source.path)) not in faults]
    if not weights or len(filled) in (0, len(sources)):
        return recipe
    filled = [source.model_copy(update={"weight": weights[source.path]}) for source in filled]
    return recipe.model_copy(
        update={"corpus": recipe.corpus.model_copy(update={"sources": filled})}
    )


def _excluded(corpus: Corpus) -> list[str]:
    if not (corpus.exclude or corpus.exclude_files):
        return []
    from ...transforms.corpus.exclusions import excluded_ids

    return excluded_ids(corpus)

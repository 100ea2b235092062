"""The sources as one run finds them, against what the ledger has of them."""

import re
from collections.abc import Collection
from dataclasses import replace

from ..schemas.corpus import Corpus
from ..schemas.errors import TextmillError
from ..schemas.ledger import IsReady, Ledger
from ..schemas.places import locate
from ..schemas.recipe import Recipe
from ..schemas.sources import list_files
from ..schemas.workspace import Workspace
from .wording import counters_line

FAULTS_SHOWN = 5


class NoText(TextmillError):
    """A stream has not begun."""


class Intake:
    """With `is_ready` it is a stream's: no one file is a reason to stop."""

    def __init__(
        self, corpus: Corpus, workspace: Workspace, is_ready: IsReady | None, walls: Collection[int]
    ):
        """`walls` are the batches after which text is new to a model or to the ids."""
        self._workspace, self._is_stream = workspace, is_ready is not None
        self._faults: dict[str, str] = {}
        self._listed = list_files(
            corpus, workspace.not_sources(), self._faults if is_ready else None
        )
        self._known = known = Ledger.read(workspace.ledger)
        self._refuse_lost_folders()
        self.ledger = replace(
            known,
            batches=known.batches or max(walls, default=1) - 1,  # if it is lost, no text is new
            excluded=_excluded(corpus),
            corpus=corpus.model_dump(mode="json", exclude_unset=True, exclude={"exclude"}),
        ).updated(self._listed, is_ready)
        if is_ready and self.ledger.batches > known.batches:
            self.ledger = self.ledger.compacted(walls)
        self.files = self.ledger.files(self._listed)

    def require_files(self) -> None:
        if not self.files:
            raise NoText("\n".join(["No source has any text yet.", *self.problems()]))

    def set_aside(self, error: TextmillError) -> bool:
        """The files that an error of the `documents` stage names, if a stream can do without."""
        faults, paths = {}, {file.path for file in self.files} if self._is_stream else set[str]()
        for line in str(error).split("\n"):
            for said in re.finditer(r", (?:line|row) \d+: | (changed) while it was read", line):
                if (path := line[: said.start()]) in paths:
                    faults[path] = "" if said[1] else line
        self.ledger = self.ledger.without(faults)
        self.files = self.ledger.files(self._listed)
        return bool(faults)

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
        faults = [f"Set aside: {entry.fault}" for entry in entries.values() if entry.fault]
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


def without_empty_shares(recipe: Recipe, faults: Collection[str]) -> Recipe:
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
    from ..transforms.exclusions import excluded_ids

    return excluded_ids(corpus)

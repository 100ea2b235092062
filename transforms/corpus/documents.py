"""The `documents` stage: source files to partitions of text, with each document's split."""

import pickle
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from ...schemas.config.corpus import Corpus
from ...schemas.workspace.artifacts import Part
from ...schemas.workspace.ledger import BUNDLE_BYTES, Ledger, SourceFile, UnreadableFile
from ..engine.shuffle import Regroup, merge_sorted, plan_tasks
from ..engine.steps import BeamCollection, CallStep, Gather, StageTransform
from ..engine.store import SharedArguments, Store
from . import cleaning
from .exclusions import ExcludedTexts, Exclusions, account_for, excluded_hashes, excluded_ids
from .last_good import LastGood, copy_last_good
from .near_duplicates import sign_winners
from .parsing import CorpusParsing, NewlyParsed, ParseTask, cut_file, keep_parsed, parse_files
from .upserts import match_ids

# A large file is cut into blocks for all workers, unless enough others keep them busy. The blocks
# may cost a copy of it in the workspace, while the stage runs.
LARGE_BYTES = 8 << 20
ENOUGH_FILES = 32

FilesByBatchAndPath = dict[tuple[int, str], SourceFile]


class ReadDocuments(StageTransform):
    """Starts a pipeline. Gives a part for each partition, with `documents` and a `selection`."""

    name = "documents"

    def __init__(
        self,
        corpus: Corpus,
        store: Store,
        files: Sequence[SourceFile] | None = None,
        excluded: Sequence[str] | None = None,
        excluded_texts: ExcludedTexts | None = None,
        last_good: LastGood | None = None,
    ):
        """A workspace gives the arguments after `store`. Without them, the sources are listed."""
        super().__init__(store)
        if files is None:
            _, files = Ledger(0, {}).scan(corpus, [store.root])
        self.corpus = corpus
        self._excluded = excluded_ids(corpus) if excluded is None else list(excluded)
        self._excluded_texts = dict(excluded_texts or {})
        self._replacing_paths = _replacing_paths(corpus, files)
        self._has_held_out_files = any(file.split != "train" for file in files)
        self._last_good = last_good

        self._unreadable = [file for file in files if isinstance(file, UnreadableFile)]
        readable = [file for file in files if not isinstance(file, UnreadableFile)]
        self._large = large_files(readable)
        small = [file for file in readable if (file.batch, file.path) not in self._large]
        tasks: list[ParseTask] = [(bundle, None) for bundle in bundles(small)]
        # Beam compresses each transform with bzip2, which is very slow on a long list of names.
        self._packed_tasks = zlib.compress(pickle.dumps(tasks), level=1)

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        exclusions = Exclusions.of(self._excluded, self._excluded_texts)
        partitions = self._parse(input_or_inputs, exclusions)
        if self._unreadable:
            copied = (
                input_or_inputs
                | "List unreadable files" >> beam.Create(self._unreadable, reshuffle=False)
                | "Copy" >> self.each(copy_last_good, exclusions, self._last_good)
            )
            partitions = (partitions, copied) | "With the last good text" >> beam.Flatten()
        partitions = self._clean(partitions)
        if not self._excluded:
            return partitions
        return (
            partitions
            | "Gather all" >> Gather()
            | "Check exclusions" >> self.each(account_for, self._excluded, self._excluded_texts)
        )

    def _parse(self, start: Any, exclusions: Exclusions) -> BeamCollection:
        large = self._large
        settings = CorpusParsing.of(self.corpus)
        parse = self.each(parse_files, settings, exclusions, holds_gil=True)
        small_tasks = (
            start
            | "List" >> beam.Create([self._packed_tasks], reshuffle=False)
            | "Unpack" >> beam.FlatMap(lambda packed: pickle.loads(zlib.decompress(packed)))
        )
        if not large:
            return small_tasks | "Parse" >> parse

        shared = SharedArguments(settings, exclusions)
        uncached = [
            file
            for file in large.values()
            if not self.store.is_cached(self.name, keep_parsed, file, shared)
        ]
        cut = (
            start
            | "List new files" >> beam.Create(uncached, reshuffle=False)
            | "Cut" >> self.each(cut_file, settings)
        )
        block_tasks = cut | "Blocks" >> beam.FlatMap(_task_of_block, large)
        parsed = (small_tasks, block_tasks) | "All tasks" >> beam.Flatten() | "Parse" >> parse
        unreadable = cut | "Unreadable" >> beam.Filter(lambda part: "layout" not in part.files)
        newly_parsed = AsSingleton(
            (parsed, unreadable)
            | "Parsed" >> beam.Flatten()
            | "Gather parsed" >> Gather()
            | "Leave out of the key" >> beam.Map(NewlyParsed),
            default_value=NewlyParsed([]),
        )
        of_large_files = (
            start
            | "List large files" >> beam.Create(large.values(), reshuffle=False)
            | "Keep" >> self.each(keep_parsed, settings, exclusions, newly_parsed)
        )
        of_small_files = parsed | "Small" >> beam.Filter(
            lambda part: (part.batch, part.source) not in large
        )
        return (of_small_files, of_large_files) | "All partitions" >> beam.Flatten()

    def _clean(self, partitions: BeamCollection) -> BeamCollection:
        corpus = self.corpus
        settings = cleaning.CleaningSettings(
            validation_share=corpus.share("validation"),
            test_share=corpus.share("test"),
            filters=corpus.filters,
            dedup=corpus.dedup,
            minhash=corpus.minhash if corpus.dedup == "near" else None,
            overlap_words=corpus.overlap.words,
        )
        surveyed = (
            partitions
            | "Survey" >> self.each(cleaning.survey, settings, self._index_held_out(partitions))
            | "Gather" >> Gather()
            | "Number" >> beam.Map(cleaning.number_documents)
        )
        partitions = surveyed | "Spread" >> beam.FlatMap(lambda parts: parts)
        count = AsSingleton(surveyed | "Count" >> beam.Map(cleaning.count_documents))
        replaced = []
        if corpus.replace != "never":
            match = self.each(match_ids, count, self._replacing_paths)
            by_name = self._match(surveyed, "names", match)
            replaced = self._regroup(by_name, "matches", "loser", "replaced")

        by_key = self._match(surveyed, "keys", self.each(cleaning.match_range, count, replaced))
        matches = self._regroup(by_key, "matches", "loser", "copies")
        signed = []
        if settings.minhash:
            candidates = self._regroup(by_key, "candidates", "winner", "candidates")
            sign = self.each(sign_winners, candidates, count)
            by_winner = partitions | "Sign" >> sign | "Gather signed" >> Gather()
            signed = self._regroup(by_winner, "signed", "loser", "signed")

        excluded = []
        if self._excluded:
            excluded = AsSingleton(surveyed | "List excluded texts" >> beam.Map(excluded_hashes))
        select = self.each(cleaning.select, matches, signed, settings.minhash, replaced, excluded)
        return (
            partitions
            | "Select" >> select
            | "Gather selections" >> Gather()
            | "Check" >> self.each(cleaning.require_training_text)
        )

    def _match(self, surveyed: BeamCollection, name: str, match: CallStep) -> BeamCollection:
        """Shuffles the files called `name` by their keys, and gives one list of the matches."""
        return (
            surveyed
            | f"Merge {name}" >> Regroup(self, name, merge_sorted, name, "bucket")
            | f"Plan {name}" >> beam.FlatMap(plan_tasks, name)
            | f"Match {name}" >> match
            | f"Gather by {name}" >> Gather()
        )

    def _regroup(self, pairs: BeamCollection, name: str, by: str, label: str) -> AsSingleton:
        """Shuffles the files called `name` back to the documents in their column `by`."""
        return AsSingleton(pairs | f"Merge {label}" >> Regroup(self, name, merge_sorted, name, by))

    def _index_held_out(self, partitions: BeamCollection) -> AsSingleton | None:
        """The shingles that training text must not share with held-out files, if there are any."""
        overlap = self.corpus.overlap
        checks_overlap = overlap.words and (overlap.files or self.corpus.dedup != "none")
        if not (checks_overlap and self._has_held_out_files):
            return None
        return AsSingleton(
            partitions
            | "Gather for the index" >> Gather()
            | "Index" >> self.each(cleaning.index_held_out, overlap.words)
        )


def _replacing_paths(corpus: Corpus, files: Sequence[SourceFile]) -> list[str] | None:
    """The files in which a record replaces an earlier one with its id. None stands for all."""
    with_id_field = [file.path for file in files if file.reading.id_field]
    if corpus.replace == "always" or len(with_id_field) == len(files):
        return None
    return with_id_field


def large_files(files: Sequence[SourceFile]) -> FilesByBatchAndPath:
    batch_bytes: Counter[int] = Counter()
    for file in files:
        batch_bytes[file.batch] += file.size
    return {
        (file.batch, file.path): file
        for file in files
        if file.size > max(LARGE_BYTES, batch_bytes[file.batch] / ENOUGH_FILES)
    }


def bundles(files: Sequence[SourceFile]) -> Iterator[list[SourceFile]]:
    """Groups small files into the tasks of parsing, each within one batch and one origin."""
    batch_and_origin = attrgetter("batch", "origin")
    for _, group in groupby(sorted(files, key=batch_and_origin), batch_and_origin):
        bundle: list[SourceFile] = []
        size = 0
        for file in group:
            if bundle and size + file.size > BUNDLE_BYTES:
                yield bundle
                bundle = []
                size = 0
            bundle.append(file)
            size += file.size
        yield bundle


def _task_of_block(part: Part, files: FilesByBatchAndPath) -> list[ParseTask]:
    if "layout" not in part.files:
        return []
    return [([files[part.batch, part.source]], part)]

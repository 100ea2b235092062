"""The `documents` stage: source files to partitions of text, and what each document is for."""

import pickle
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from ...schemas.config.corpus import Corpus
from ...schemas.workspace.artifacts import Part
from ...schemas.workspace.ledger import BUNDLE_BYTES, Ledger, SourceFile, UnreadableFile
from ..engine.steps import Gather, StageTransform
from ..engine.store import Store
from ..text.kernels.disk_shuffle import plan_ranges
from . import cleaning
from .exclusions import ExcludedTexts, Exclusions, account_for, excluded_hashes, excluded_ids
from .last_good import LastGood, copy_last_good
from .parsing import Parsed, Parsing, Task, cut_file, keep_parsed, parse_files
from .upserts import match_names

# A large file is cut into blocks for all workers, unless enough others keep them busy. The blocks
# cost a copy of it in the workspace, while the stage runs.
LARGE_BYTES, ENOUGH_FILES = 8 << 20, 32

# By their batch and path.
Files = dict[tuple[int, str], SourceFile]


class ReadDocuments(StageTransform):
    """Starts a pipeline: one part for each partition, with `documents` and their `selection`."""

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
        """The arguments after `store` are a workspace's. Without them the sources are listed."""
        super().__init__(store)
        self.corpus = corpus
        files = Ledger(0, {}).scan(corpus, [store.root])[1] if files is None else files
        self._excluded = excluded_ids(corpus) if excluded is None else [*excluded]
        self._excluded_texts = dict(excluded_texts or {})
        self._replacing = _replacing_files(corpus, files)
        self._lists_held_out = any(file.split != "train" for file in files)
        self._last_good = last_good
        self._unreadable = [file for file in files if isinstance(file, UnreadableFile)]
        files = [file for file in files if not isinstance(file, UnreadableFile)]
        self._large = large_files(files)
        # Beam compresses each transform with bzip2, which is very slow on a long list of names.
        small = bundles([file for file in files if (file.batch, file.path) not in self._large])
        self._small = zlib.compress(pickle.dumps([(bundle, None) for bundle in small]), 1)

    def expand(self, input_or_inputs: Any) -> Any:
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
            | self.each(account_for, self._excluded, self._excluded_texts)
        )

    def _parse(self, pipeline: Any, exclusions: Exclusions) -> Any:
        large, parsing = self._large, Parsing.of(self.corpus)
        how = parsing, exclusions
        tasks = (
            pipeline
            | "List" >> beam.Create([self._small], reshuffle=False)
            | "Unpack" >> beam.FlatMap(lambda packed: pickle.loads(zlib.decompress(packed)))
        )
        if not large:
            return tasks | "Parse" >> self.each(parse_files, *how, holds_gil=True)
        new = [
            f for f in large.values() if not self.store.is_cached(self.name, keep_parsed, f, *how)
        ]
        cut = (
            pipeline
            | "List new files" >> beam.Create(new, reshuffle=False)
            | "Cut" >> self.each(cut_file, parsing)
        )
        blocks = cut | "Blocks" >> beam.FlatMap(_task_of_block, large)
        parsed = (
            (tasks, blocks)
            | beam.Flatten()
            | "Parse" >> self.each(parse_files, *how, holds_gil=True)
        )
        unreadable = cut | "Unreadable" >> beam.Filter(lambda part: "block" not in part.files)
        found = (parsed, unreadable) | "Parsed" >> beam.Flatten() | "Gather parsed" >> Gather()
        kept = (
            pipeline
            | "List large files" >> beam.Create([*large.values()], reshuffle=False)
            | "Keep"
            >> self.each(keep_parsed, *how, AsSingleton(found | beam.Map(Parsed), Parsed([])))
        )
        small = parsed | "Small" >> beam.Filter(lambda part: (part.batch, part.source) not in large)
        return (small, kept) | "All partitions" >> beam.Flatten()

    def _clean(self, partitions: Any) -> Any:
        corpus = self.corpus
        near = corpus.minhash if corpus.dedup == "near" else None
        shares = corpus.share("validation"), corpus.share("test")
        how = cleaning.Cleaning(*shares, corpus.filters, corpus.dedup, near, corpus.overlap.words)
        held_out = None
        compared = corpus.overlap.files or corpus.dedup != "none"
        if compared and how.overlap_words and self._lists_held_out:
            held_out = AsSingleton(
                partitions
                | "Gather for the index" >> Gather()
                | "Index" >> self.each(cleaning.index_held_out, how.overlap_words)
            )
        surveyed = (
            partitions
            | "Survey" >> self.each(cleaning.survey, how, held_out)
            | "Gather" >> Gather()
            | "Number" >> beam.Map(cleaning.number_documents)
        )
        every, replaced = AsSingleton(surveyed), []
        if corpus.replace != "never":
            replaced = AsSingleton(
                surveyed
                | "Plan ranges of ids" >> beam.FlatMap(plan_ranges, "names")
                | "Match ids" >> self.each(match_names, every, self._replacing)
                | "Gather replaced" >> Gather()
            )
        matches = (
            surveyed
            | "Plan ranges" >> beam.FlatMap(plan_ranges, "keys")
            | "Match" >> self.each(cleaning.match_range, every, replaced, near)
            | "Gather matches" >> Gather()
        )
        excluded = []
        if self._excluded:
            excluded = AsSingleton(surveyed | "List excluded texts" >> beam.Map(excluded_hashes))
        return (
            surveyed
            | "Spread" >> beam.FlatMap(lambda parts: parts)
            | "Select" >> self.each(cleaning.select, AsSingleton(matches), replaced, excluded)
            | "Gather selections" >> Gather()
            | "Check" >> self.each(cleaning.require_training_text)
        )


def _replacing_files(corpus: Corpus, files: Sequence[SourceFile]) -> list[str] | None:
    """Those whose records replace each other. None stands for all."""
    named = [file.path for file in files if file.reading.id_field]
    return None if corpus.replace == "always" or len(named) == len(files) else named


def large_files(files: Sequence[SourceFile]) -> Files:
    batches: Counter[int] = Counter()
    for file in files:
        batches[file.batch] += file.size
    large = (f for f in files if f.size > max(LARGE_BYTES, batches[f.batch] / ENOUGH_FILES))
    return {(file.batch, file.path): file for file in large}


def bundles(files: Sequence[SourceFile]) -> Iterator[list[SourceFile]]:
    bundle: list[SourceFile] = []
    size = 0
    for file in sorted(files, key=lambda file: (file.batch, file.origin)):
        first = bundle[0] if bundle else file
        if (file.batch, file.origin) != (first.batch, first.origin) or (
            bundle and size + file.size > BUNDLE_BYTES
        ):
            yield bundle
            bundle, size = [], 0
        bundle.append(file)
        size += file.size
    if bundle:
        yield bundle


def _task_of_block(part: Part, files: Files) -> list[Task]:
    return [([files[part.batch, part.source]], part)] if "block" in part.files else []

"""The `documents` stage: source files to partitions of text, and what each document is for."""

import pickle
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from ..schemas.artifacts import Part
from ..schemas.corpus import Corpus
from ..schemas.ledger import Ledger, SourceFile
from . import cleaning
from .parsing import PARTITION_BYTES, Parsing, Task, cut_file, parse_files
from .steps import Gather, Stage
from .store import Store
from .text.ranges import plan_ranges

# Small files share a partition. Compressed text grows about fourfold.
BUNDLE_BYTES = PARTITION_BYTES // 4
# A large file is cut into blocks for all workers, unless enough others keep them busy. The blocks
# cost a copy of it in the workspace.
LARGE_BYTES, ENOUGH_FILES = 8 << 20, 32


class ReadDocuments(Stage):
    """Starts a pipeline: one part for each partition, with `documents` and their `selection`."""

    name = "documents"

    def __init__(self, corpus: Corpus, store: Store, files: Sequence[SourceFile] | None = None):
        """`files` are those of a workspace's ledger. Without them the sources are listed now."""
        super().__init__(store)
        self.corpus = corpus
        files = Ledger(0, {}).scan(corpus, [store.root])[1] if files is None else files
        self._lists_held_out = any(file.split != "train" for file in files)
        self._large = large_files(files)
        # Beam compresses each transform with bzip2, which is very slow on a long list of names.
        small = bundles([file for file in files if file.path not in self._large])
        self._small = zlib.compress(pickle.dumps([(bundle, None) for bundle in small]), 1)

    def expand(self, input_or_inputs: Any) -> Any:
        return self._clean(self._parse(input_or_inputs))

    def _parse(self, pipeline: Any) -> Any:
        large, how = self._large, Parsing(self.corpus.normalize, self.corpus.on_error)
        tasks = (
            pipeline
            | "List" >> beam.Create([self._small], reshuffle=False)
            | "Unpack" >> beam.FlatMap(lambda packed: pickle.loads(zlib.decompress(packed)))
        )
        if not large:
            return tasks | "Parse" >> self.each(parse_files, how, holds_the_gil=True)
        cut = (
            pipeline
            | "List large files" >> beam.Create(list(large.values()), reshuffle=False)
            | "Cut" >> self.each(cut_file, how.on_error)
        )
        blocks = cut | "Blocks" >> beam.FlatMap(_task_of_block, large)
        parsed = (
            (tasks, blocks)
            | beam.Flatten()
            | "Parse" >> self.each(parse_files, how, holds_the_gil=True)
        )
        unreadable = cut | "Unreadable" >> beam.Filter(lambda part: "block" not in part.files)
        return (parsed, unreadable) | "All partitions" >> beam.Flatten()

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
        matches = (
            surveyed
            | "Plan ranges" >> beam.FlatMap(plan_ranges, "keys")
            | "Match" >> self.each(cleaning.match_range, AsSingleton(surveyed), near)
            | "Gather matches" >> Gather()
        )
        return (
            surveyed
            | "Spread" >> beam.FlatMap(lambda parts: parts)
            | "Select" >> self.each(cleaning.select, AsSingleton(matches))
            | "Gather selections" >> Gather()
            | "Check" >> self.each(cleaning.require_training_text)
        )


def large_files(files: Sequence[SourceFile]) -> dict[str, SourceFile]:
    batches: Counter[int] = Counter()
    for file in files:
        batches[file.batch] += file.size
    return {f.path: f for f in files if f.size > max(LARGE_BYTES, batches[f.batch] / ENOUGH_FILES)}


def bundles(files: Sequence[SourceFile]) -> Iterator[list[SourceFile]]:
    bundle: list[SourceFile] = []
    size = 0
    for file in files:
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


def _task_of_block(part: Part, files: dict[str, SourceFile]) -> list[Task]:
    return [([files[part.source]], part)] if "block" in part.files else []

"""A workspace's cleaned corpus and its shards, as tables for other libraries."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...schemas.arrow.tables import Split, document_names
from ...schemas.workspace.workspace import Workspace
from ...transforms.text.kernels.arrays import numbers

_SPLIT_NAMES = pa.array([split.label for split in Split])


def corpus_tables(workspace: Workspace, stage: str) -> Iterator[pa.Table]:
    for part in workspace.manifest(workspace.record(stage).path).parts_with("selection"):
        splits = numbers(part.table("selection"), "split")
        kept = np.flatnonzero(splits <= Split.TEST)
        documents = part.table("documents").take(kept)
        yield pa.table(
            {
                "id": document_names(documents),
                "split": _SPLIT_NAMES.take(splits[kept]),
                "title": documents["title"],
                "text": documents["text"],
            }
        )


def shard_tables(workspace: Workspace, stage: str) -> Iterator[pa.Table]:
    for part in workspace.manifest(workspace.record(stage).path).parts_with("shard"):
        shard = part.table("shard")
        yield pa.table(
            {
                "split": _SPLIT_NAMES.take(shard["split"]),
                "input_ids": shard["tokens"].cast(pa.large_list(pa.int32())),
                "word_starts": shard["word_starts"],
            }
        )

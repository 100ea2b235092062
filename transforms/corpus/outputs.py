"""The `outputs` stage: a model's results for every document, in blocks that are kept apart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import xxhash
from pydantic import BaseModel, InstanceOf, model_serializer

from ...schemas.arrow.tables import Split, document_names
from ...schemas.workspace.artifacts import Part
from ..engine.steps import BeamCollection, StageTransform
from ..engine.store import PartWriter, Store, Unkeyed
from ..text.kernels.arrays import numbers

BLOCK_BYTES = 512 << 10  # of text, on average
# These are dropped only for the sake of training, so their ids still get results.
_REPEATS = (Split.DUPLICATE, Split.NEAR_DUPLICATE, Split.OVERLAP)


@dataclass(frozen=True)
class Applier(Unkeyed):
    """`apply` gives rows for some texts, whose first column is the index of each row's text."""

    apply: Callable[[list[str]], pa.Table]
    may_use_gpu: bool = True

    @property
    def uses_gpu(self) -> bool:
        return self.may_use_gpu


class DocumentBlock(BaseModel):
    """Its key is that of its documents, so it is the same in whichever partition they lie."""

    partition: InstanceOf[Part]
    rows: range
    digest: str

    model_config = {"arbitrary_types_allowed": True}

    @model_serializer
    def _as_key(self) -> str:
        return self.digest


class ApplyModel(StageTransform):
    """Takes documents. Gives the `results` of each block, with a column `id` first."""

    name = "outputs"

    def __init__(self, applier: Applier, model_key: str, store: Store):
        """`model_key` stands for the model and the kind of its results."""
        super().__init__(store)
        self.applier = applier
        self.model_key = model_key

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        documents = input_or_inputs[0] if isinstance(input_or_inputs, tuple) else input_or_inputs
        return (
            documents
            | "Cut blocks" >> beam.FlatMap(blocks_of, BLOCK_BYTES)
            | "Apply" >> self.each(apply_model, self.applier, self.model_key)
        )


def blocks_of(partition: Part, block_bytes: int) -> Iterator[DocumentBlock]:
    """A document's own hash says whether a block ends with it, and so does the end of a batch.

    So a document that comes, goes or changes costs only the block that it is in.
    """
    rows = _wanted_rows(partition)
    documents = partition.columns("documents", "id", "source", "line", "batch", "hash", "size")
    documents = documents.take(rows)
    hashes, names = documents["hash"].to_pylist(), document_names(documents).to_pylist()
    keys = [digest + name.encode() + b"\0" for digest, name in zip(hashes, names, strict=True)]
    draws = np.array([xxhash.xxh3_64_intdigest(key) / 2**64 for key in keys])
    batches = numbers(documents, "batch")
    is_last = draws < numbers(documents, "size") / block_bytes
    is_last |= np.diff(batches, append=-1) != 0
    for start, end in pairwise([0, *(np.flatnonzero(is_last) + 1).tolist()]):
        digest = xxhash.xxh3_128_hexdigest(b"".join(keys[start:end]))
        yield DocumentBlock(
            partition=partition.only("documents", "selection"),
            rows=range(rows[start], rows[end - 1] + 1),
            digest=f"{batches[start]}-{digest}",
        )


def apply_model(
    block: DocumentBlock, applier: Applier, _model_key: str, out: PartWriter
) -> Iterator[Part]:
    rows = _wanted_rows(block.partition)
    rows = rows[(rows >= block.rows.start) & (rows < block.rows.stop)]
    documents = block.partition.table("documents").take(rows)
    results = applier.apply(documents["text"].to_pylist())
    results = results.set_column(0, "id", document_names(documents).take(results[0]))
    [first] = documents.select(["batch", "source", "line"]).slice(0, 1).to_pylist()
    position = Part(first["batch"], first["source"], first["line"])
    yield position.with_files(out.whole("results", results), documents=len(rows), rows=len(results))


def _wanted_rows(partition: Part) -> np.ndarray:
    splits = numbers(partition.table("selection"), "split")
    return np.flatnonzero((splits <= Split.TEST) | np.isin(splits, _REPEATS))

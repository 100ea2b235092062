"""Each stage's artifact as rows that a person can read."""

import heapq
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ..schemas.artifacts import Manifest
from ..schemas.errors import TextmillError
from ..schemas.tables import Edit, Split
from ..schemas.workspace import Workspace
from ..transforms.text.bpe import FIRST_MERGE, Vocabulary
from ..transforms.text.lines import END, ids_of, vocabulary_of
from ..transforms.text.pairs import Rows
from ..transforms.text.shards import shard_tokens
from .document_rows import document_rows, dropped_rows, name_of

Row = dict[str, Any]
# Opens the artifact of a stage that this one was made from.
Inputs = Callable[[str], Manifest]


def read_rows(workspace: Workspace, name: str, reason: str | None = None) -> Iterator[Row]:
    """`dropped` is no stage, but the rest of `documents`. A `reason` picks among those."""
    if name == "dropped" or (name == "documents" and reason):
        return dropped_rows(workspace.manifest(workspace.record("documents").path), reason)
    if reason:
        raise TextmillError("--reason is for `textmill show WORKSPACE dropped`.")
    record = workspace.record(name)
    if record.stage not in _READERS:
        raise TextmillError(f"{name} is a model. Try it with `textmill neighbors` or `fill`.")
    manifest = workspace.manifest(record.path)
    return _READERS[record.stage](manifest, lambda s: workspace.manifest(record.input_paths[s]))


def _each(table: pa.Table) -> Iterator[Row]:
    for batch in table.to_batches(64):
        yield from batch.to_pylist()


def _split(number: int) -> str:
    return Split(number).name.lower()


def _vocabulary(tokenizer: Manifest) -> Vocabulary:
    return Vocabulary.of(tokenizer.parts[0].table("tokens"))


def _documents(manifest: Manifest, _: Inputs) -> Iterator[Row]:
    return document_rows(manifest, [Split.TRAIN, Split.VALIDATION, Split.TEST])


def _mentions(manifest: Manifest, inputs: Inputs) -> Iterator[Row]:
    for part, pages in zip(manifest.parts, inputs("documents").parts, strict=True):
        documents = pages.table("documents")
        name = cache(partial(name_of, documents))
        yield from (
            row | {"document": name(row["document"])} for row in _each(part.table("mentions"))
        )


def _chunks(manifest: Manifest, _: Inputs) -> Iterator[Row]:
    for part in manifest.parts:
        dictionary = part.table("dictionary")["chunk"].to_pylist()
        for row in _each(part.table("chunks")):
            yield {"split": _split(row["split"]), "chunks": [dictionary[c] for c in row["chunks"]]}


def _words(manifest: Manifest, _: Inputs) -> Iterator[Row]:
    return _each(manifest.parts[0].table("words"))


def _lines(manifest: Manifest, _: Inputs) -> Iterator[Row]:
    """A word that is not in the vocabulary is None."""
    words = [*vocabulary_of(manifest.parts[0])[0].to_pylist(), None, None]
    for ids in map(ids_of, manifest.parts):
        for start, end in pairwise(np.flatnonzero(ids == END)):
            if end > start + 1:
                yield {"words": [words[id] for id in ids[start + 1 : end]]}


def _ngrams(manifest: Manifest, _: Inputs) -> Iterator[Row]:
    ranges = (_each(part.table("ngrams")) for part in manifest.parts)
    return heapq.merge(*ranges, key=lambda row: (-row["count"], row["ngram"]))


def _cooccurrence(manifest: Manifest, inputs: Inputs) -> Iterator[Row]:
    """Both halves of the matrix, though only one is stored."""
    words = vocabulary_of(inputs("lines").parts[0])[0].to_pylist()
    for part in manifest.parts:
        table = part.table("cooccurrence")
        rows, unit = Rows.of(table), int(table.schema.metadata[b"unit"])
        for word, (start, end) in enumerate(pairwise(rows.offsets), rows.start):
            cells = rows.contexts[start:end].tolist(), rows.weights[start:end].tolist()
            for column, weight in zip(*cells, strict=True):
                context, side = divmod(column, rows.sides)
                for a, b, after in [(word, context, side), (context, word, not side)][
                    : 1 + (word != context)
                ]:
                    row = {"word": words[a], "context": words[b], "weight": weight / unit}
                    yield row | {"side": "after" if after else "before"} if rows.sides > 1 else row


def _tokenizer(manifest: Manifest, _: Inputs) -> Iterator[Row]:
    """The merges in the order of their learning, then the special tokens and bytes."""
    vocabulary = _vocabulary(manifest)
    for id in [*range(FIRST_MERGE, len(vocabulary)), *range(FIRST_MERGE)]:
        halves = [half for half in vocabulary.halves[id].tolist() if half >= 0]
        yield {"id": id, "token": vocabulary.spell(id), "merges": [*map(vocabulary.spell, halves)]}


def _shards(manifest: Manifest, inputs: Inputs) -> Iterator[Row]:
    vocabulary = _vocabulary(inputs("tokenizer"))
    for part in manifest.parts:
        for row in _each(part.table("shard")):
            text = vocabulary.decode(row["tokens"])
            ids = {"tokens": row["tokens"], "word_starts": row["word_starts"]}
            yield {"split": _split(row["split"]), "text": text, **ids}


def _masks(manifest: Manifest, inputs: Inputs) -> Iterator[Row]:
    vocabulary, shards = _vocabulary(inputs("tokenizer")), inputs("shards").parts
    shard = cache(lambda number: shard_tokens(shards[number].table("shard")))
    for part in manifest.having("train"):
        for number, row in enumerate(_each(part.table("train")), part.index):
            spans = [shard(s["shard"])[s["token_start"] : s["token_end"]] for s in row["segments"]]
            tokens = np.concatenate(spans).tolist()
            pieces = masked_pieces(tokens, row["edits"], vocabulary.decode)
            yield {"row": number, **row, "tokens": tokens, "pieces": pieces}


def masked_pieces(
    tokens: list[int], edits: list[Row], decode: Callable[[list[int]], str]
) -> list[Row]:
    """The text in order. An edited piece has a `kind`, and the `input` that is put there."""
    pieces, at = [], 0
    for edit in edits:
        pieces.append({"text": decode(tokens[at : edit["token_start"]])})
        at, kind = edit["token_end"], Edit(edit["kind"]).name.lower()
        text, put = decode(tokens[edit["token_start"] : at]), decode(edit["replacement"])
        pieces.append({"text": text, "kind": kind, "input": put})
    pieces.append({"text": decode(tokens[at:])})
    return [piece for piece in pieces if any(piece.values())]


_READERS: dict[str, Callable[[Manifest, Inputs], Iterator[Row]]] = {
    "documents": _documents,
    "mentions": _mentions,
    "chunks": _chunks,
    "words": _words,
    "lines": _lines,
    "ngrams": _ngrams,
    "phrases": _lines,
    "cooccurrence": _cooccurrence,
    "tokenizer": _tokenizer,
    "shards": _shards,
    "masks": _masks,
}

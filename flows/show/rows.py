"""Each stage's artifact as rows that a person can read."""

import heapq
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.arrow.tables import Split
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import Manifest
from ...schemas.workspace.workspace import Workspace
from ...transforms.text.tokenizers.bpe import FIRST_MERGE, Vocabulary
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ...transforms.text.words.lines import END, ids_of, vocabulary_of
from ...transforms.text.words.matrix import Counts
from .document_rows import document_rows, dropped_rows
from .knowledge_rows import anchor_rows, entity_rows, mention_rows
from .mask_rows import mask_rows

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
        raise TextmillError(
            f"{name} is a model. Try it with `textmill neighbors`, `fill`, `generate` or `predict`."
        )
    manifest = workspace.manifest(record.path)
    return _READERS[record.stage](manifest, lambda s: workspace.manifest(record.input_paths[s]))


def _each(table: pa.Table) -> Iterator[Row]:
    for batch in table.to_batches(64):
        yield from batch.to_pylist()


def _split(number: int) -> str:
    return Split(number).name.lower()


def _documents(manifest: Manifest, _: Inputs) -> Iterator[Row]:
    return document_rows(manifest, [Split.TRAIN, Split.VALIDATION, Split.TEST])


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


def _histories(manifest: Manifest, inputs: Inputs) -> Iterator[Row]:
    name = TextTokenizer.of(inputs("tokenizer").parts[0]).predicting().tokenizer.id_to_token
    for row in (row for part in manifest.parts for row in _each(part.table("histories"))):
        *history, token, count = row.values()
        yield {"history": [*map(name, history[::-1])], "token": name(token), "count": count}


def _ngrams(manifest: Manifest, inputs: Inputs) -> Iterator[Row]:
    if manifest.having("histories"):
        return _histories(manifest, inputs)
    ranges = (_each(part.table("ngrams")) for part in manifest.parts)
    return heapq.merge(*ranges, key=lambda row: (-row["count"], row["ngram"]))


def _cooccurrence(manifest: Manifest, inputs: Inputs) -> Iterator[Row]:
    """Both halves of the matrix, though only one is stored."""
    words = vocabulary_of(inputs("lines").parts[0])[0].to_pylist()
    counts = Counts(manifest.parts, len(words))
    for rows in map(counts.rows, counts.ranges):
        for word, (start, end) in enumerate(pairwise(rows.offsets), rows.start):
            cells = rows.contexts[start:end].tolist(), rows.weights[start:end].tolist()
            for column, weight in zip(*cells, strict=True):
                context, side = divmod(column, rows.sides)
                for a, b, after in [(word, context, side), (context, word, not side)][
                    : 1 + (word != context)
                ]:
                    row = {"word": words[a], "context": words[b], "weight": weight / counts.unit}
                    yield row | {"side": "after" if after else "before"} if rows.sides > 1 else row


def _tokenizer(manifest: Manifest, _: Inputs) -> Iterator[Row]:
    """Our merges in the order of their learning, then the rest. Of another's, the last first."""
    if "tokens" not in (part := manifest.parts[0]).files:
        tokens = TextTokenizer.of(part)
        yield from ({"id": id, "token": tokens.spell([id])} for id in reversed(range(len(tokens))))
        return
    vocabulary = Vocabulary.of(part.table("tokens"))
    for id in [*range(FIRST_MERGE, len(vocabulary)), *range(FIRST_MERGE)]:
        halves = [half for half in vocabulary.halves[id].tolist() if half >= 0]
        yield {"id": id, "token": vocabulary.spell(id), "merges": [*map(vocabulary.spell, halves)]}


def _shards(manifest: Manifest, inputs: Inputs) -> Iterator[Row]:
    tokenizer = TextTokenizer.of(inputs("tokenizer").parts[0]).tokenizer
    for part in manifest.parts:
        for row in _each(part.table("shard")):
            text = tokenizer.decode(row["tokens"], skip_special_tokens=False)
            ids = {"tokens": row["tokens"], "word_starts": row["word_starts"]}
            yield {"split": _split(row["split"]), "text": text, **ids}


def _lexicon(manifest: Manifest, _: Inputs) -> Iterator[Row]:
    rows = _each(manifest.parts[0].table("lexicon"))
    return (row | {"ngram": row["ngram"].strip()} for row in rows)


def _init(manifest: Manifest, _: Inputs) -> Iterator[Row]:
    return ({"file": name, "bytes": file.size} for name, file in manifest.parts[0].files.items())


def _labels(manifest: Manifest, _: Inputs) -> Iterator[Row]:
    from ...transforms.text.labelled.splits import stored_splits

    for split, examples in stored_splits(manifest.parts[0]).items():
        for example in examples:
            yield {"split": split} | {
                k: v for k, v in example.items() if k not in ("words", "group")
            }


_READERS: dict[str, Callable[[Manifest, Inputs], Iterator[Row]]] = {
    "documents": _documents,
    "entities": entity_rows,
    "tagger": _init,
    "mentions": mention_rows,
    "anchors": anchor_rows,
    "chunks": _chunks,
    "words": _words,
    "lines": _lines,
    "ngrams": _ngrams,
    "phrases": _lines,
    "cooccurrence": _cooccurrence,
    "init": _init,
    "tokenizer": _tokenizer,
    "shards": _shards,
    "lexicon": _lexicon,
    "masks": mask_rows,
    "labels": _labels,
}

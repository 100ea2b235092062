"""Chooses the reader of a stage's rows, and has those of the word and token stages."""

import heapq
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from ...schemas.arrow.tables import Split
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import Manifest
from ...schemas.workspace.workspace import Workspace
from ...transforms.text.tokenizers.bpe import FIRST_MERGE, Vocabulary
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ...transforms.text.words.lines import END, ids_of, vocabulary_of
from ...transforms.text.words.matrix import CooccurrenceMatrix
from .document_rows import document_rows, dropped_rows
from .knowledge_rows import anchor_rows, entity_rows, mention_rows
from .mask_rows import mask_rows
from .tables import OpenInput, Row, iter_rows


def read_rows(workspace: Workspace, name: str, reason: str | None = None) -> Iterator[Row]:
    """`name` is a stage, or `dropped` for the dropped documents, which `reason` can filter."""
    if name == "dropped" or (name == "documents" and reason):
        return dropped_rows(workspace.manifest(workspace.record("documents").path), reason)
    if reason:
        raise TextmillError("--reason is for `textmill show WORKSPACE dropped`.")
    record = workspace.record(name)
    if record.stage not in _READERS:
        raise TextmillError(
            f"{name} is a model. Try it with `textmill neighbors`, `fill`, `generate` or `predict`."
        )

    def open_input(stage: str) -> Manifest:
        return workspace.manifest(record.input_paths[stage])

    return _READERS[record.stage](workspace.manifest(record.path), open_input)


def _split_name(number: int) -> str:
    return Split(number).name.lower()


def _documents(manifest: Manifest, _: OpenInput) -> Iterator[Row]:
    return document_rows(manifest, [Split.TRAIN, Split.VALIDATION, Split.TEST])


def _chunks(manifest: Manifest, _: OpenInput) -> Iterator[Row]:
    for part in manifest.parts:
        dictionary = part.table("dictionary")["chunk"].to_pylist()
        for row in iter_rows(part.table("chunks")):
            chunks = [dictionary[chunk] for chunk in row["chunks"]]
            yield {"split": _split_name(row["split"]), "chunks": chunks}


def _words(manifest: Manifest, _: OpenInput) -> Iterator[Row]:
    return iter_rows(manifest.parts[0].table("words"))


def _lines(manifest: Manifest, _: OpenInput) -> Iterator[Row]:
    """A word that is not in the vocabulary is None."""
    # The ids that stand for no word are negative, so they index the two Nones.
    words = [*vocabulary_of(manifest.parts[0])[0].to_pylist(), None, None]
    for ids in map(ids_of, manifest.parts):
        for start, end in pairwise(np.flatnonzero(ids == END)):
            if end > start + 1:
                yield {"words": [words[id] for id in ids[start + 1 : end]]}


def _language_model_ngrams(manifest: Manifest, open_input: OpenInput) -> Iterator[Row]:
    tokenizer = TextTokenizer.of(open_input("tokenizer").parts[0]).for_language_model().tokenizer
    for part in manifest.parts:
        for row in iter_rows(part.table("histories")):
            *history, token, count = row.values()  # the history is stored latest first
            yield {
                "history": [tokenizer.id_to_token(id) for id in reversed(history)],
                "token": tokenizer.id_to_token(token),
                "count": count,
            }


def _ngrams(manifest: Manifest, open_input: OpenInput) -> Iterator[Row]:
    if manifest.parts_with("histories"):
        return _language_model_ngrams(manifest, open_input)
    ranges = (iter_rows(part.table("ngrams")) for part in manifest.parts)
    return heapq.merge(*ranges, key=lambda row: (-row["count"], row["ngram"]))


def _cooccurrence(manifest: Manifest, open_input: OpenInput) -> Iterator[Row]:
    """Yields both halves of the matrix, though only one is stored."""
    words = vocabulary_of(open_input("lines").parts[0])[0].to_pylist()
    counts = CooccurrenceMatrix(manifest.parts, len(words))
    for rows in map(counts.rows, counts.ranges):
        for word, (start, end) in enumerate(pairwise(rows.offsets), rows.start):
            columns = rows.contexts[start:end].tolist()
            weights = rows.weights[start:end].tolist()
            for column, weight in zip(columns, weights, strict=True):
                context, side = divmod(column, rows.sides)
                row = {
                    "word": words[word],
                    "context": words[context],
                    "weight": weight / counts.unit,
                }
                mirrored = row | {"word": words[context], "context": words[word]}
                if rows.sides > 1:
                    row["side"] = "after" if side else "before"
                    mirrored["side"] = "before" if side else "after"
                yield row
                if word != context:
                    yield mirrored


def _tokenizer(manifest: Manifest, _: OpenInput) -> Iterator[Row]:
    """Yields the merges as they were learned, and then the base tokens.

    Any other tokenizer is listed from its last id, so that added tokens come first.
    """
    part = manifest.parts[0]
    if "tokens" not in part.files:
        tokenizer = TextTokenizer.of(part)
        for id in reversed(range(len(tokenizer))):
            yield {"id": id, "token": tokenizer.spell([id])}
        return
    vocabulary = Vocabulary.of(part.table("tokens"))
    for id in [*range(FIRST_MERGE, len(vocabulary)), *range(FIRST_MERGE)]:
        halves = [vocabulary.spell(half) for half in vocabulary.halves[id].tolist() if half >= 0]
        yield {"id": id, "token": vocabulary.spell(id), "merges": halves}


def _shards(manifest: Manifest, open_input: OpenInput) -> Iterator[Row]:
    tokenizer = TextTokenizer.of(open_input("tokenizer").parts[0]).tokenizer
    for part in manifest.parts:
        for row in iter_rows(part.table("shard")):
            yield {
                "split": _split_name(row["split"]),
                "text": tokenizer.decode(row["tokens"], skip_special_tokens=False),
                "tokens": row["tokens"],
                "word_starts": row["word_starts"],
            }


def _lexicon(manifest: Manifest, _: OpenInput) -> Iterator[Row]:
    rows = iter_rows(manifest.parts[0].table("lexicon"))
    return (row | {"ngram": row["ngram"].strip()} for row in rows)


def _search_pairs(manifest: Manifest, _: OpenInput) -> Iterator[Row]:
    for part in manifest.parts:
        for row in iter_rows(part.table("pairs")):
            for query in row["queries"]:
                yield {
                    "split": _split_name(row["split"]),
                    "query": query,
                    "passage": row["passage"],
                }


def _checkpoint_files(manifest: Manifest, _: OpenInput) -> Iterator[Row]:
    return ({"file": name, "bytes": file.size} for name, file in manifest.parts[0].files.items())


def _labels(manifest: Manifest, _: OpenInput) -> Iterator[Row]:
    from ...transforms.text.labelled.splits import load_splits

    for split, examples in load_splits(manifest.parts[0]).items():
        for example in examples:
            shown = {key: value for key, value in example.items() if key not in ("words", "group")}
            yield {"split": split} | shown


def _outputs(manifest: Manifest, _: OpenInput) -> Iterator[Row]:
    return (row for part in manifest.parts for row in iter_rows(part.table("results")))


_READERS: dict[str, Callable[[Manifest, OpenInput], Iterator[Row]]] = {
    "documents": _documents,
    "entities": entity_rows,
    "tagger": _checkpoint_files,
    "mentions": mention_rows,
    "anchors": anchor_rows,
    "chunks": _chunks,
    "words": _words,
    "lines": _lines,
    "ngrams": _ngrams,
    "phrases": _lines,
    "cooccurrence": _cooccurrence,
    "init": _checkpoint_files,
    "tokenizer": _tokenizer,
    "shards": _shards,
    "lexicon": _lexicon,
    "masks": mask_rows,
    "search_pairs": _search_pairs,
    "labels": _labels,
    "outputs": _outputs,
}

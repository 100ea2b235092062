"""The Arrow schemas of the stages' files. Ranges are half-open."""

from enum import IntEnum
from typing import Any

import pyarrow as pa


class Split(IntEnum):
    """What a document is for. All after TEST are dropped, and say why."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    DUPLICATE = 3
    EMPTY = 4
    NEAR_DUPLICATE = 5
    OVERLAP = 6
    BROKEN = 7
    NOT_TEXT = 8
    FILTERED = 9
    TOO_SHORT = 10
    TOO_LONG = 11
    SYMBOLS = 12
    REPETITION = 13
    REDIRECT = 14
    OTHER_NAMESPACE = 15
    EVALUATION = 16
    REPLACED = 17
    EXCLUDED = 18

    @property
    def label(self) -> str:
        return self.name.lower()


DROPPED = [split.label for split in Split if split > Split.TEST]


class Edit(IntEnum):
    """What happened to a range of tokens. New objectives append their kinds."""

    MASK = 0
    RANDOM = 1
    KEEP = 2
    SAMPLE = 3  # masked, for a generator to fill in
    SENTINEL = 4
    SUFFIX = 5  # cut off, for a decoder to write
    MENTION = 6  # a mention that is asked about
    SWAP = 7  # a mention that another entity's name replaces


_ids = pa.large_list(pa.uint32())
_source = pa.dictionary(pa.int32(), pa.string())

# `id` is the user's own, or null. `listed` is the split that the recipe put the file in, or why the
# reader set the record aside, which `detail` then explains. Only a wiki's pages have a `title`.
# `batch` is the ledger's, or 0 in a file that is listed as held out. An excluded row has no
# `text`, but keeps its `hash` and `size`.
DOCUMENTS = pa.schema(
    {
        "id": pa.string(),
        "title": pa.string(),
        "source": _source,
        "line": pa.int64(),
        "batch": pa.int32(),
        "listed": pa.uint8(),
        "detail": pa.string(),
        "hash": pa.binary(16),
        "size": pa.int64(),
        "text": pa.large_string(),
    }
)
# With `corpus.steps`, `source_hash` is that of the text before them. An excluded text is known
# by it whatever the steps become.
STEPPED_DOCUMENTS = DOCUMENTS.append(pa.field("source_hash", pa.binary(16)))
# Row for row beside DOCUMENTS.
SELECTION = pa.schema({"split": pa.uint8()})
# The rows that gave way to another document, which is numbered through all partitions.
TWINS = pa.schema({"row": pa.int64(), "twin": pa.int64()})

# Tables with a `bucket` are sorted by it, so that a step can read one range of each partition's.
# What equal or similar documents share. `band` is 0 for the text's hash, then those of MinHash.
# Of two documents the lower `rank` wins: that is the held-out one, then the earlier batch's, then
# the lower hash's.
KEYS = pa.schema(
    {
        "bucket": pa.uint16(),
        "key": pa.uint64(),
        "band": pa.uint8(),
        "row": pa.int32(),
        "rank": pa.uint64(),
    }
)
# The documents that have an id, by a hash of it.
NAMES = pa.schema(
    {
        "bucket": pa.uint16(),
        "key": pa.uint64(),
        "row": pa.int32(),
        "batch": pa.int32(),
        "source": _source,
        "line": pa.int64(),
    }
)
# Beside DOCUMENTS: what is known before documents are compared. A signature may be empty.
SURVEY = pa.schema(
    {"split": pa.uint8(), "twin": pa.int64(), "signature": pa.large_list(pa.uint16())}
)
# Both are numbered through all partitions. Sorted by `loser`.
MATCHES = pa.schema({"loser": pa.int64(), "winner": pa.int64(), "exact": pa.bool_()})
# The hashes of the evaluation files' runs of words, sorted, each with a document that has it.
SHINGLES = pa.schema({"key": pa.uint64(), "document": pa.int64()})
# What the gate judges on: a passage with its document's name and hash, or a line of JSON.
HELD_OUT = pa.schema({"id": pa.string(), "hash": pa.binary(16), "text": pa.large_string()})

_span = {"document": pa.int64(), "char_start": pa.int64(), "char_end": pa.int64()}
# `key` is a hash of the wiki's name and a title: the link's target, or the redirect's own.
LINKS = pa.schema(_span | {"key": pa.uint64(), "target": pa.large_string()})
REDIRECTS = pa.schema(
    {
        "key": pa.uint64(),
        "target_key": pa.uint64(),
        "target": pa.large_string(),
        "title": pa.large_string(),
    }
)
MENTIONS = pa.schema(_span | {"text": pa.large_string(), "entity": pa.large_string()})

# A partition's distinct chunks, counted over its training text, and its documents as their ids.
DICTIONARY = pa.schema({"chunk": pa.large_string(), "count": pa.int64()})
CHUNKS = pa.schema({"document": pa.int64(), "split": pa.uint8(), "chunks": _ids})

# One partition's share of the words, or of the pieces that BPE learns from.
COUNTS = pa.schema({"bucket": pa.uint16(), "key": pa.large_string(), "count": pa.int64()})
# The wiki templates that were left out because textmill does not know them.
TEMPLATES = pa.schema({"name": pa.string(), "count": pa.int64()})
# A word's id is its row: the commonest first, ties in byte order, then any that were appended.
WORDS = pa.schema({"word": pa.large_string(), "count": pa.int64()})
# The same without the counts, which new text changes.
SPELLINGS = pa.schema({"word": pa.large_string()})
# Training text as word ids, with -1 before and after every line, and -2 for a word left out.
WORD_IDS = pa.schema({"id": pa.int32()})
# Where in those ids each document starts, with a -1.
STARTS = pa.schema({"start": pa.int64()})
# An n-gram's words are divided by spaces.
NGRAMS = pa.schema({"ngram": pa.large_string(), "count": pa.int64()})
PHRASES = pa.schema({"words": _ids, "id": pa.int32()})

# The matrix is symmetric, so a row has only the contexts up to its own id, in rising order.
# A weight is a whole number of units; the schema's metadata says how many `unit`s make 1.
# If it says that there are 2 `sides`, context 2c is c before the word, and 2c + 1 is c after it.
COOCCURRENCE = pa.schema(
    {"word": pa.uint32(), "contexts": _ids, "weights": pa.large_list(pa.int64())}
)

# Tokens by id: their bytes (empty for a special token), and the two ids merged to make each.
TOKENS = pa.schema({"bytes": pa.large_binary(), "left": pa.int32(), "right": pa.int32()})

SHARD = pa.schema(
    {
        "document": pa.int64(),
        "split": pa.uint8(),
        "tokens": _ids,
        "word_starts": pa.large_list(pa.bool_()),
    }
)
# By token id, over the training text.
FREQUENCIES = pa.schema({"count": pa.int64()})

# An n-gram's id is its row: the highest `t` first.
LEXICON = pa.schema(
    {
        "ngram": pa.large_string(),
        "words": pa.uint8(),
        "count": pa.int64(),
        "t": pa.float64(),
        "tokens": _ids,
    }
)
# The words that its n-grams may have, as `spell_ids` writes their tokens.
LEXICON_WORDS = pa.schema({"key": pa.large_string(), "count": pa.int64(), "stop": pa.bool_()})

# Positions in the shard's tokens, taken as one flat array.
PASSAGES = pa.schema(
    {"token_start": pa.int64(), "token_end": pa.int64(), "document_end": pa.int64()}
)
SEGMENT = pa.struct({"shard": pa.int32(), "token_start": pa.int64(), "token_end": pa.int64()})
# Positions in the example's segments laid end to end, before any edit or special token. Edits are
# in order and do not overlap. `target` is for what the shards cannot say, such as an entity's id.
EDIT = pa.struct(
    {
        "token_start": pa.int32(),
        "token_end": pa.int32(),
        "kind": pa.uint8(),
        "replacement": _ids,
        "target": pa.int64(),
    }
)
MASKS = pa.schema(
    {
        "segments": pa.large_list(SEGMENT),
        "edits": pa.large_list(EDIT),
        "labels": pa.large_list(pa.int64()),
    }
)


def histories(order: int) -> pa.Schema:
    """A language model's n-grams, sorted by these columns. `back_1` is the token before `token`.

    The token that ends a text also stands for its start, and for all before that.
    """
    names = [*(f"back_{distance}" for distance in range(1, order)), "token"]
    return pa.schema(dict.fromkeys(names, pa.uint32()) | {"count": pa.int64()})


def document_name(user_id: str | None, source: str, line: int) -> str:
    return f"{source}:{line}" if user_id is None else user_id


def document_names(documents: pa.Table) -> pa.Array:
    """The same for all rows of `DOCUMENTS`."""
    import pyarrow.compute

    pc: Any = pyarrow.compute
    ids, *place = (documents[name].combine_chunks() for name in ("id", "source", "line"))
    if not ids.null_count:
        return ids
    return pc.coalesce(ids, pc.binary_join_element_wise(*(c.cast(pa.string()) for c in place), ":"))

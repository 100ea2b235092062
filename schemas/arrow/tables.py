"""The Arrow schemas of the stages' files. Ranges are half-open."""

from enum import IntEnum
from typing import Any

import pyarrow as pa


class Split(IntEnum):
    """What a document is used for. Each value after TEST is a reason why it was dropped."""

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


class EditKind(IntEnum):
    """How masking changed a range of tokens. The values are stored, so append new ones."""

    MASK = 0
    RANDOM = 1
    KEEP = 2
    SAMPLE = 3  # masked, for a generator to fill in
    SENTINEL = 4
    SUFFIX = 5  # cut off, for a decoder to write
    MENTION = 6  # a mention that is asked about
    SWAP = 7  # a mention that another entity's name replaces


_ID_LIST = pa.large_list(pa.uint32())
_SOURCE_PATH = pa.dictionary(pa.int32(), pa.string())

# `id` is the user's id for the document, or null. `listed` is the split that the recipe put the
# file in, or why the
# reader set the record aside, which `detail` then explains. Only a wiki's pages have a `title`.
# `batch` is the ledger's, or 0 in a file that is listed as held out. An excluded row has no
# `text`, but keeps its `hash` and `size`.
DOCUMENTS = pa.schema(
    {
        "id": pa.string(),
        "title": pa.string(),
        "source": _SOURCE_PATH,
        "line": pa.int64(),
        "batch": pa.int32(),
        "listed": pa.uint8(),
        "detail": pa.string(),
        "hash": pa.binary(16),
        "size": pa.int64(),
        "text": pa.large_string(),
    }
)
# With `corpus.steps`, `source_hash` is the hash of the text before the steps ran. An excluded
# text is recognised by it, however the steps change.
STEPPED_DOCUMENTS = DOCUMENTS.append(pa.field("source_hash", pa.binary(16)))
# The final `Split` of each row of DOCUMENTS.
SELECTION = pa.schema({"split": pa.uint8()})
# The rows that were dropped in favour of another document. `twin` is that retained document,
# numbered across all partitions.
DUPLICATES = pa.schema({"row": pa.int64(), "twin": pa.int64()})

# Tables with a `bucket` are sorted by it, so that a step can read one range of each partition.

# The deduplication keys that equal or similar documents share. `band` is 0 for the text's hash, and
# higher for MinHash's bands. Of two documents, the one with the lower `rank` is kept: first a
# held-out one, then the one from the earlier batch, then the one with the lower hash.
DEDUP_KEYS = pa.schema(
    {
        "bucket": pa.uint16(),
        "key": pa.uint64(),
        "band": pa.uint8(),
        "row": pa.int32(),
        "rank": pa.uint64(),
    }
)
# The documents that have an id. `key` is a hash of that id.
DOCUMENT_IDS = pa.schema(
    {
        "bucket": pa.uint16(),
        "key": pa.uint64(),
        "row": pa.int32(),
        "batch": pa.int32(),
        "source": _SOURCE_PATH,
        "line": pa.int64(),
    }
)
# For each row of DOCUMENTS, what is known before deduplication. `signature` is its MinHash
# signature, and may be empty.
DEDUP_INPUTS = pa.schema(
    {"split": pa.uint8(), "twin": pa.int64(), "signature": pa.large_list(pa.uint16())}
)
# Pairs of documents, of which the `loser` is dropped. Both are numbered across all partitions.
MATCHES = pa.schema({"loser": pa.int64(), "winner": pa.int64()})
# Pairs that share a band of MinHash, with the winner's MinHash values.
SIGNED_MATCHES = MATCHES.append(DEDUP_INPUTS.field("signature"))
# The hashes of the evaluation files' word n-grams, sorted, each with a document that has it.
SHINGLES = pa.schema({"key": pa.uint64(), "document": pa.int64()})
# The examples that the gate scores: each is a passage with its document's name and hash, or a line
# of JSON.
HELD_OUT = pa.schema({"id": pa.string(), "hash": pa.binary(16), "text": pa.large_string()})

_CHARACTER_SPAN = {"document": pa.int64(), "char_start": pa.int64(), "char_end": pa.int64()}
# `key` hashes the wiki's name with a title, which is a link's target or a redirect's own title.
LINKS = pa.schema(_CHARACTER_SPAN | {"key": pa.uint64(), "target": pa.large_string()})
REDIRECTS = pa.schema(
    {
        "key": pa.uint64(),
        "target_key": pa.uint64(),
        "target": pa.large_string(),
        "title": pa.large_string(),
    }
)
MENTIONS = pa.schema(_CHARACTER_SPAN | {"text": pa.large_string(), "entity": pa.large_string()})

# DICTIONARY holds a partition's distinct chunks, with their counts in its training text. CHUNKS
# holds its documents as rows of that dictionary.
DICTIONARY = pa.schema({"chunk": pa.large_string(), "count": pa.int64()})
CHUNKS = pa.schema({"document": pa.int64(), "split": pa.uint8(), "chunks": _ID_LIST})

# One partition's counts of words, or of the pre-tokens that BPE learns from.
COUNTS = pa.schema({"bucket": pa.uint16(), "key": pa.large_string(), "count": pa.int64()})
# The wiki templates that were left out because textmill does not know them.
TEMPLATES = pa.schema({"name": pa.string(), "count": pa.int64()})
# A word's id is its row: the commonest first, ties in byte order, then any that were appended.
WORDS = pa.schema({"word": pa.large_string(), "count": pa.int64()})
# WORDS without the counts, which new text changes.
SPELLINGS = pa.schema({"word": pa.large_string()})
# Training text as word ids, with -1 before and after every line, and -2 for a word left out.
WORD_IDS = pa.schema({"id": pa.int32()})
# For each document, the position in WORD_IDS of the -1 that it starts with.
STARTS = pa.schema({"start": pa.int64()})
# An n-gram's words are separated by spaces.
NGRAMS = pa.schema({"ngram": pa.large_string(), "count": pa.int64()})
PHRASES = pa.schema({"words": _ID_LIST, "id": pa.int32()})

# The matrix is symmetric, so a row has only the contexts up to its own id, in rising order.
# A weight is a whole number of units; the schema's metadata says how many `unit`s make 1.
# If it says that there are 2 `sides`, context 2c is c before the word, and 2c + 1 is c after it.
COOCCURRENCE = pa.schema(
    {"word": pa.uint32(), "contexts": _ID_LIST, "weights": pa.large_list(pa.int64())}
)

# Tokens by id: their bytes (empty for a special token), and the two ids merged to make each.
TOKENS = pa.schema({"bytes": pa.large_binary(), "left": pa.int32(), "right": pa.int32()})

SHARD = pa.schema(
    {
        "document": pa.int64(),
        "split": pa.uint8(),
        "tokens": _ID_LIST,
        "word_starts": pa.large_list(pa.bool_()),
    }
)
# The count of each token id in the training text.
FREQUENCIES = pa.schema({"count": pa.int64()})

# An n-gram's id is its row: the highest t-test score `t` comes first.
LEXICON = pa.schema(
    {
        "ngram": pa.large_string(),
        "words": pa.uint8(),
        "count": pa.int64(),
        "t": pa.float64(),
        "tokens": _ID_LIST,
    }
)
# The words that the lexicon's n-grams may consist of. `key` is a word's token ids, as text.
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
        "replacement": _ID_LIST,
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
# A passage of a training or validation document, and the queries that were made up for it.
SEARCH_PAIRS = pa.schema(
    {"split": pa.uint8(), "passage": pa.large_string(), "queries": pa.large_list(pa.large_string())}
)


def lm_ngram_schema(order: int) -> pa.Schema:
    """Returns the schema of a language model's n-gram counts, which are sorted by these columns.

    `back_1` is the token before `token`. The end-of-text token also pads the start of a text.
    """
    names = [*(f"back_{distance}" for distance in range(1, order)), "token"]
    return pa.schema(dict.fromkeys(names, pa.uint32()) | {"count": pa.int64()})


def document_name(user_id: str | None, source: str, line: int) -> str:
    return f"{source}:{line}" if user_id is None else user_id


def document_names(documents: pa.Table) -> pa.Array:
    """Returns `document_name` for every row of a `DOCUMENTS` table."""
    import pyarrow.compute

    pc: Any = pyarrow.compute
    ids = documents["id"].combine_chunks()
    if not ids.null_count:
        return ids
    sources = documents["source"].combine_chunks().cast(pa.string())
    lines = documents["line"].combine_chunks().cast(pa.string())
    return pc.coalesce(ids, pc.binary_join_element_wise(sources, lines, ":"))

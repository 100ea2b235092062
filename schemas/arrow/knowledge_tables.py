"""The Arrow schemas of the knowledge base, its linker and its mentions. An entity is a number."""

from enum import IntEnum

import pyarrow as pa

NO_ENTITY = -1


class Mention(IntEnum):
    """Where a mention came from. Those before UNSURE have an entity."""

    LINK = 0  # of a wiki
    GIVEN = 1  # by the user's linker
    ALIAS = 2
    UNSURE = 3  # it has candidates, but none is likely enough
    NAME = 4  # of something that the knowledge base lacks
    DATE = 5


_text, _ids = pa.large_string(), pa.large_list(pa.int32())

# Also the rows of a file before those with one id are merged. `page` is its title in a wiki.
ENTITIES = pa.schema(
    {
        "id": _text,
        "name": _text,
        "aliases": pa.large_list(_text),
        "type": _text,
        "description": _text,
        "page": _text,
    }
)
# Their ids alone, which a generation keeps.
IDS = pa.schema({"id": _text})
# Triples as a file has them.
STATEMENTS = pa.schema({"head": _text, "relation": _text, "tail": _text, "line": pa.int64()})
# For each of the files' rows, its entity. Also a set of entities, sorted.
ROWS = pa.schema({"entity": pa.int32()})
# Hashes of what names one entity alone, sorted: ids, then pages, names and the ends of IRIs.
INDEX = pa.schema({"key": pa.uint64(), "entity": pa.int32()})
RELATIONS = pa.schema({"relation": _text})
TRIPLES = pa.schema(
    {"head": pa.int32(), "relation": pa.int32(), "tail": pa.int32(), "split": pa.uint8()}
)

# Each training triple's head and tail as one number, sorted.
PAIRS = pa.schema({"key": pa.int64()})

# The user's mentions, sorted by a hash of the document's name.
CLAIMS = pa.schema(
    {
        "key": pa.uint64(),
        "char_start": pa.int64(),
        "char_end": pa.int64(),
        "entity": pa.int32(),
        "text": _text,
        "line": pa.int64(),
    }
)
# The documents of a partition that those name.
NAMED = pa.schema(
    {"key": pa.uint64(), "name": _text, "document": pa.int64(), "is_kept": pa.bool_()}
)
# A wiki's links and the user's mentions, in reading order and without overlaps.
GIVEN = pa.schema(
    {
        "document": pa.int64(),
        "char_start": pa.int64(),
        "char_end": pa.int64(),
        "entity": pa.int32(),
        "kind": pa.uint8(),
    }
)
# Sorted by `key`, a hash of the words in lower case, then by entity. `spelling` keeps their case.
ALIASES = pa.schema(
    {
        "key": pa.uint64(),
        "entity": pa.int32(),
        "spelling": pa.uint32(),
        "weight": pa.float32(),
        "rule": pa.uint8(),
    }
)
# The same before they are sorted, with the bin of an alias that is one word.
ALIAS_ROWS = ALIASES.append(pa.field("bin", pa.uint32()))
# The keys of the first words of longer aliases.
PREFIXES = pa.schema({"key": pa.uint64()})
# By the low bits of a key: whether an alias may have it (1), and whether one may start so (2).
SIEVE = pa.schema({"bits": pa.uint8()})
# By an alias's first row and its form: the documents with links that have it, and that link it.
USES = pa.schema({"slot": pa.int64(), "documents": pa.int64(), "linked": pa.int64()})
# Beside ALIASES: a bit for each form that too few of those documents link.
BARRED = pa.schema({"barred": pa.uint8()})
# Words are hashed to bins. Capitals are counted only where no sentence opens.
WORD_COUNTS = pa.schema(
    {"bin": pa.uint32(), "count": pa.int64(), "lower": pa.int64(), "capital": pa.int64()}
)
# By bin, a word's share of the text.
CHANCES = pa.schema({"chance": pa.float32()})
CONTEXTS = pa.schema({"entity": pa.int32(), "bin": pa.int32(), "count": pa.float64()})
# Of each entity that shares an alias: the words that speak for it, and how loudly.
PROFILES = pa.schema({"entity": pa.int32(), "bins": _ids, "weights": pa.large_list(pa.float32())})

_choice = {
    "entity": pa.int32(),
    "kind": pa.uint8(),
    "candidates": _ids,
    "priors": pa.large_list(pa.float32()),
}
# In reading order, and without overlaps. `document` is a row of the partition's.
LINKED = pa.schema(
    {"document": pa.int64(), "char_start": pa.int64(), "char_end": pa.int64()}
    | _choice
    | {"confidence": pa.float32()}
)
# The same in a shard's tokens, taken as one flat array. `type` is a hash of the entity's first.
# `is_tail` says that it ends a triple whose head is mentioned nearby.
PLACED = pa.schema(
    {"token_start": pa.int64(), "token_end": pa.int64()}
    | _choice
    | {"type": pa.uint32(), "is_tail": pa.bool_()}
)
# The ids of the words on each side of a mention, as far as its line goes.
ANCHORS = pa.schema({"entity": pa.int32(), "before": _ids, "after": _ids})
EDGES = pa.schema({"page": pa.int32(), "entity": pa.int32()})

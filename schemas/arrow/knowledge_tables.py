"""The Arrow schemas of the knowledge base, its linker and its mentions.

An integer `entity` is a row of ENTITIES.
"""

from enum import IntEnum

import pyarrow as pa

NO_ENTITY = -1
OPEN_ENTITY = -2  # in the user's mentions, for a span whose entity the linker is to find


class MentionKind(IntEnum):
    """Where a mention came from. Only the kinds before UNSURE are linked to an entity."""

    LINK = 0  # a link in a wiki
    GIVEN = 1  # supplied by the user's own linker
    ALIAS = 2  # found by matching an alias
    UNSURE = 3  # it has candidates, but none is likely enough
    NAME = 4  # the name of something that the knowledge base lacks
    DATE = 5


_TEXT = pa.large_string()
_ID_LIST = pa.large_list(pa.int32())

# One row for each entity, whose `page` is its title in a wiki. A file's rows have this schema too,
# before those with the same id are merged.
ENTITIES = pa.schema(
    {
        "id": _TEXT,
        "name": _TEXT,
        "aliases": pa.large_list(_TEXT),
        "type": _TEXT,
        "description": _TEXT,
        "page": _TEXT,
    }
)
# The entities' ids alone, which stay fixed within a generation.
IDS = pa.schema({"id": _TEXT})
# Triples as they are written in a file, before their ends are resolved to entities.
RAW_TRIPLES = pa.schema({"head": _TEXT, "relation": _TEXT, "tail": _TEXT, "line": pa.int64()})
# Old and alternative ids as they are written in a file. `current` may be an old id itself.
RAW_ALTERNATIVE_IDS = pa.schema({"id": _TEXT, "current": _TEXT})
# The same with their entities, by which they are sorted. An id may have several.
ALTERNATIVE_IDS = pa.schema({"id": _TEXT, "entity": pa.int32()})
# The entity of each of the files' rows. A sorted set of entities has this schema too.
ROWS = pa.schema({"entity": pa.int32()})
# The sorted hashes of the strings that identify exactly one entity: ids, then alternative ids,
# pages, names and the last parts of IRIs.
INDEX = pa.schema({"key": pa.uint64(), "entity": pa.int32()})
RELATIONS = pa.schema({"relation": _TEXT})
TRIPLES = pa.schema(
    {"head": pa.int32(), "relation": pa.int32(), "tail": pa.int32(), "split": pa.uint8()}
)

# Each training triple's head and tail as one number, sorted.
PAIRS = pa.schema({"key": pa.int64()})

PARENTS = pa.schema({"child": pa.int32(), "parent": pa.int32()})

# The user's mentions, sorted by a hash of the document's name.
USER_MENTIONS = pa.schema(
    {
        "key": pa.uint64(),
        "char_start": pa.int64(),
        "char_end": pa.int64(),
        "entity": pa.int32(),
        "text": _TEXT,
        "line": pa.int64(),
    }
)
# The documents of a partition that the user's mentions refer to.
MENTIONED_DOCUMENTS = pa.schema(
    {"key": pa.uint64(), "name": _TEXT, "document": pa.int64(), "is_kept": pa.bool_()}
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
# ALIASES before sorting, with the hash bin of each alias that is a single word.
ALIAS_ROWS = ALIASES.append(pa.field("bin", pa.uint32()))
# The aliases of one word, as rows that would match it in lower case.
ONE_WORD_ALIASES = pa.schema(
    [*ALIAS_ROWS, ("folded_key", pa.uint64()), ("zipf", pa.float64()), ("has_capital", pa.bool_())]
)
# The folded words that occur in each entity's aliases.
ALIAS_WORDS = pa.schema({"key": pa.uint64(), "entity": pa.int32(), "is_lower": pa.bool_()})
# The parts of each folded alias of several words. Its `head` lacks the last word, and its `tail`
# the first. `last_words` is the key of its last two.
NAME_EDGES = pa.schema(
    {
        "entity": pa.int32(),
        "weight": pa.float32(),
        "first_word": pa.uint64(),
        "tail": pa.uint64(),
        "head": pa.uint64(),
        "head_spelling": pa.uint32(),
        "head_rule": pa.uint8(),
        "head_words": pa.uint8(),
        "is_proper_head": pa.bool_(),
        "last_word": pa.uint64(),
        "last_words": pa.uint64(),
        "is_numbered": pa.bool_(),
    }
)
# What makes a name into another one. `side` is 0 for a word before it, 1 for a word after it, and 2
# for a name that a number may follow.
MODIFIERS = pa.schema({"key": pa.uint64(), "side": pa.uint8()})
KEYED_TEXTS = pa.schema({"key": pa.uint64(), "text": _TEXT})
# The keys of the first words of longer aliases.
PREFIXES = pa.schema({"key": pa.uint64()})
# A prefilter that is indexed by a key's low bits. The flag 1 says that an alias may have such a
# key, and the flag 2 that an alias may start with it.
ALIAS_PREFILTER = pa.schema({"bits": pa.uint8()})
# The counts behind link probabilities. `slot` is an alias's first row together with its form. Among
# the documents with links, `documents` contain that alias and `linked` also link it.
LINK_COUNTS = pa.schema({"slot": pa.int64(), "documents": pa.int64(), "linked": pa.int64()})
# For each row of ALIASES, a bit for each form whose link probability is too low.
RARELY_LINKED = pa.schema({"barred": pa.uint8()})
# Words are hashed to bins. Capitals are not counted at the start of a sentence.
WORD_COUNTS = pa.schema(
    {"bin": pa.uint32(), "count": pa.int64(), "lower": pa.int64(), "capital": pa.int64()}
)
# The unigram probability of the words in each hash bin.
WORD_PROBABILITIES = pa.schema({"chance": pa.float32()})
CONTEXTS = pa.schema({"entity": pa.int32(), "bin": pa.int32(), "count": pa.float64()})
# For each entity that shares an alias, the weighted context words that disambiguate it.
PROFILES = pa.schema(
    {"entity": pa.int32(), "bins": _ID_LIST, "weights": pa.large_list(pa.float32())}
)

# A trained linker's labelled mentions, as folded words, and in how many documents each was so.
LABELLED_NAMES = pa.schema({"name": _TEXT, "entity": pa.int32(), "documents": pa.int32()})

_LINK_COLUMNS = {
    "entity": pa.int32(),
    "kind": pa.uint8(),
    "candidates": _ID_LIST,
    "priors": pa.large_list(pa.float32()),
}
# The mentions in reading order, without overlaps. `document` is a row of the partition.
LINKED = pa.schema(
    {"document": pa.int64(), "char_start": pa.int64(), "char_end": pa.int64()}
    | _LINK_COLUMNS
    | {"confidence": pa.float32()}
)
# The mentions as offsets into a shard's tokens, taken as one flat array. `type` is a hash of the
# entity's first type. `is_tail` marks the tail of a triple whose head is mentioned nearby.
TOKEN_MENTIONS = pa.schema(
    {"token_start": pa.int64(), "token_end": pa.int64()}
    | _LINK_COLUMNS
    | {"type": pa.uint32(), "is_tail": pa.bool_()}
)
# The ids of the words on each side of a mention, as far as its line goes.
ANCHORS = pa.schema({"entity": pa.int32(), "before": _ID_LIST, "after": _ID_LIST})
EDGES = pa.schema({"page": pa.int32(), "entity": pa.int32()})

"""The notes that tell the user what was left out of a linker, or went unlinked."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import Part
from ..text.kernels.arrays import numbers
from ..text.kernels.search import has_hashes
from ..text.linking.config import ALIASES, LinkerConfig
from ..text.linking.words.common_words import common_words

_HOW_DOCUMENTS_ARE_NAMED = (
    "A document is named by the `id` that `textmill show WORKSPACE documents` prints."
)


def with_warnings(
    linker: Part, alias_parts: list[Part], claims: list[Part], settings: LinkerConfig
) -> Part:
    """Gives the linker's part the counters and notes of all that went into it.

    `alias_parts` has the blocks of aliases and the partitions, and `claims` the user's mentions.
    """
    counters: Counter[str] = Counter()
    for part in [*alias_parts, *claims]:
        counters.update(part.counters)
    notes = []

    unplaced = _count_unplaced_claims(alias_parts, claims)
    counters["mentions_of_unknown_documents"] = unplaced
    if unplaced and unplaced == counters["claims"]:
        raise TextmillError(
            f"knowledge.mentions names no document of the corpus. {_HOW_DOCUMENTS_ARE_NAMED}"
        )
    if unplaced:
        notes.append(
            f"Left out: {unplaced:,} of the given mentions, in no known document. "
            f"{_HOW_DOCUMENTS_ARE_NAMED}"
        )
    if unknown := counters["mentions_of_unknown_entities"]:
        first = next(note for part in claims for note in part.notes)
        notes.append(
            f"Marked only as names: {unknown:,} of the given mentions, whose entity is not in the "
            f"knowledge base. The first is in {first}."
        )
    unlinkable = _unlinkable_aliases(linker, alias_parts)
    counters["aliases_never_linked"] = len(unlinkable)
    if examples := [repr(text[:40]) for text in unlinkable[:5].to_pylist()]:
        notes.append(
            "Never linked: aliases that are one character, a number, a common word or very long, "
            f"such as {', '.join(examples)}."
        )
    general = counters.pop("general_entities", 0)
    if general and settings.linking.scope == "auto":
        notes.append(
            f"Taken as an encyclopedia's, and not linked by common words: {general:,} entities "
            "with a wiki page, or an id of Wikidata or DBpedia (knowledge.scope)."
        )
    if not len(common_words(settings.language).keys):
        notes.append(f"No common words of {settings.language!r} are known, so any may be linked.")

    reported = {
        name: count
        for name, count in counters.items()
        if count and not name.endswith(("claims", "anchors"))
    }
    return replace(linker, counters=reported, notes=notes)


def warn_if_nothing_is_linked(parts: list[Part]) -> list[Part]:
    if any(part.counters.get("documents_with_entities") for part in parts):
        return parts
    linker, *partitions = parts
    note = (
        "No entity was found in the text. Check the aliases, and for text without capitals set "
        "knowledge.case to ignore."
    )
    return [replace(linker, notes=[*linker.notes, note]), *partitions]


def _unlinkable_aliases(linker: Part, alias_parts: list[Part]) -> pa.ChunkedArray:
    blocks = [part.table("unlinkable") for part in alias_parts if "unlinkable" in part.files]
    aliases = pa.concat_tables(blocks)
    is_admitted = has_hashes(numbers(linker.table(ALIASES), "key"), numbers(aliases, "key"))
    return aliases["text"].filter(~is_admitted)


def _count_unplaced_claims(alias_parts: list[Part], claims: list[Part]) -> int:
    """Counts the claims that name no document, and refuses a name that several documents share."""
    documents = pa.concat_tables(
        part.table("claimed") for part in alias_parts if "claimed" in part.files
    )
    kept = documents.filter(documents["is_kept"])
    _, rows, counts = np.unique(numbers(kept, "key"), return_index=True, return_counts=True)
    if (counts > 1).any():
        name = kept["name"][rows[counts.argmax()]].as_py()
        raise TextmillError(
            f"knowledge.mentions: {counts.max()} documents are called {name!r}. Use longer paths "
            "or unique ids."
        )
    claimed_keys = (numbers(part.table("claims"), "key") for part in claims)
    return sum(int((~np.isin(keys, numbers(documents, "key"))).sum()) for keys in claimed_keys)

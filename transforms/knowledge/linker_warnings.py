"""Says what was left out on the way to a linker."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import Part
from ..text.kernels.arrays import numbers
from ..text.linking.common_words import common_words
from ..text.linking.linker import Terms

_NAMING = "A document is named by the `id` that `textmill show WORKSPACE documents` prints."


def account(linker: Part, listed: list[Part], claims: list[Part], terms: Terms) -> Part:
    """`listed` has the blocks of aliases and the partitions, and `claims` the user's mentions."""
    counters, notes = Counter[str](), []
    for part in [*listed, *claims]:
        counters.update(part.counters)
    counters["mentions_of_unknown_documents"] = lost = _unplaced(listed, claims)
    if lost and lost == counters["claims"]:
        raise TextmillError(f"knowledge.mentions names no document of the corpus. {_NAMING}")
    if lost:
        notes.append(f"Left out: {lost:,} of the given mentions, in no known document. {_NAMING}")
    if unknown := counters["mentions_of_unknown_entities"]:
        first = next(note for part in claims for note in part.notes)
        notes.append(
            f"Marked only as names: {unknown:,} of the given mentions, whose entity is not in the "
            f"knowledge base. The first is in {first}."
        )
    if examples := [repr(note) for part in listed for note in part.notes][:5]:
        notes.append(
            "Never linked: aliases that are one character, a number or a common word, such as "
            f"{', '.join(examples)}."
        )
    general = counters.pop("general_entities", 0)
    if general and terms.linking.scope == "auto":
        notes.append(
            f"Taken as an encyclopedia's, and not linked by common words: {general:,} entities "
            "with a wiki page, or an id of Wikidata or DBpedia (knowledge.scope)."
        )
    if not len(common_words(terms.language).keys):
        notes.append(f"No common words of {terms.language!r} are known, so any may be linked.")
    told = {
        n: count for n, count in counters.items() if count and not n.endswith(("claims", "anchors"))
    }
    return replace(linker, counters=told, notes=notes)


def _unplaced(listed: list[Part], claims: list[Part]) -> int:
    named = pa.concat_tables(part.table("claimed") for part in listed if "claimed" in part.files)
    kept = named.filter(named["is_kept"])
    _, rows, counts = np.unique(numbers(kept, "key"), return_index=True, return_counts=True)
    if (counts > 1).any():
        raise TextmillError(
            f"knowledge.mentions: {counts.max()} documents are called "
            f"{kept['name'][rows[counts.argmax()]].as_py()!r}. Use longer paths or unique ids."
        )
    blocks = (numbers(part.table("claims"), "key") for part in claims)
    return sum(int((~np.isin(keys, numbers(named, "key"))).sum()) for keys in blocks)

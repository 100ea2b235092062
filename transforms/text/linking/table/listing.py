"""Turns a block of entities into the aliases that they may be linked by, variants included."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...cleaning.normalization import normalise
from ...kernels.arrays import column, pc
from ..config import LinkerConfig
from ..matches.variants import ADJECTIVES, REARRANGEMENTS, Respellings, respell
from ..words.atoms import ENDS_IN_S, AtomRanges, Atoms
from ..words.folding import are_fillers, is_english
from .aliases import (
    ANY_CASE,
    COMMON_WORD,
    FORCED,
    GENERAL,
    NEVER,
    RULE_MASK,
    SAME_CASE,
    STRIPPED,
    VARIANT,
    AliasStyle,
    hash_ranges,
    rules_of,
    zipf_of,
)

ALIAS_WEIGHT = 0.3  # relative to an entity's name or to one link, each of which weighs 1


class AliasList(NamedTuple):
    """Aliases, each of which is one text of `atoms`."""

    texts: pa.Array
    atoms: Atoms
    zipf: np.ndarray  # of each atom
    entity: np.ndarray
    weight: np.ndarray
    rule: np.ndarray
    style: AliasStyle
    key: np.ndarray
    folded_key: np.ndarray
    is_listed: np.ndarray  # False if the user has ruled it out, or if it repeats another list

    @property
    def ranges(self) -> AtomRanges:
        return self.atoms.offsets[:-1], self.atoms.offsets[1:]

    @property
    def is_domain(self) -> np.ndarray:
        return ~self.style.is_general


class AliasLists(NamedTuple):
    written: AliasList  # as the table has them
    folded: AliasList  # the same aliases, with their words folded
    rearranged: AliasList  # folded too, as the next are
    adjectives: AliasList

    @classmethod
    def of(cls, entities: pa.Table, first_entity: int, config: LinkerConfig) -> "AliasLists":
        aliases = column(entities, "aliases")
        texts = pa.concat_arrays([column(entities, "name"), aliases.flatten()])
        texts = normalise(texts, config.normalize)
        owners = np.append(np.arange(len(entities)), pc.list_parent_indices(aliases))
        style = AliasStyle.of(entities, owners, config.linking.scope)
        owners += first_entity
        written, folded = _listed(texts, owners, style, config)

        has_variants = config.uses("variants")
        is_open = written.is_listed & (written.rule & RULE_MASK != NEVER) & has_variants

        def respelled(
            respellings: Respellings, is_source: np.ndarray, style: AliasStyle
        ) -> AliasList:
            sources, new_texts = respell(texts, respellings, is_source)
            return _listed(new_texts, owners[sources], style.where(sources), config)[1]

        is_changed = (folded.key != written.key) & has_variants
        may_be_place = is_open & style.is_general & is_english(config.language)
        return cls(
            written=written,
            folded=folded._replace(is_listed=folded.is_listed & is_changed),
            rearranged=respelled(REARRANGEMENTS, is_open, style),
            # As mere aliases, they are linked only to entities that are well known.
            adjectives=respelled(
                ADJECTIVES, may_be_place, style._replace(is_name=np.zeros_like(style.is_name))
            ),
        )


def _listed(
    texts: pa.Array, entities: np.ndarray, style: AliasStyle, config: LinkerConfig
) -> tuple[AliasList, AliasList]:
    """The aliases as they are written, and folded."""
    atoms = Atoms.of(texts, config.words.orthography, config.cased)
    zipf = zipf_of(atoms, config.language)
    folded_atoms = config.fold(atoms, texts)
    # A variant is as common as the commoner of its forms, since a stem is in no list of words.
    is_changed = folded_atoms.key != atoms.key
    folded_zipf = zipf.copy()
    changed_zipf = zipf_of(folded_atoms.where(is_changed), config.language)
    folded_zipf[is_changed] = np.maximum(zipf[is_changed], changed_zipf)
    is_stripped = _are_stripped(texts, atoms, is_changed, config.language)
    is_kept = ~are_fillers(folded_atoms)
    folded_atoms = folded_atoms.where(is_kept)

    folded_keys = _keys(folded_atoms)
    is_banned = np.isin(folded_keys, folded_keys_of(config.linking.never_link, config))
    is_forced = np.isin(folded_keys, folded_keys_of(config.linking.always_link, config))
    weights = np.where(style.is_name, 1, ALIAS_WEIGHT)

    def alias_list(atoms: Atoms, zipf: np.ndarray, keys: np.ndarray, flag: int) -> AliasList:
        rules = rules_of(atoms, (atoms.offsets[:-1], atoms.offsets[1:]), zipf, style)
        rules[is_forced] = ANY_CASE | FORCED
        rules[style.is_general] |= GENERAL
        rules |= flag
        return AliasList(
            texts, atoms, zipf, entities, weights, rules, style, keys, folded_keys, ~is_banned
        )

    folded = alias_list(folded_atoms, folded_zipf[is_kept], folded_keys, flag=VARIANT)
    folded.rule[is_stripped & ~is_forced] |= STRIPPED
    # `General Motors` has no singular in lower case, since all of its words are common.
    owners = np.arange(len(texts)).repeat(np.diff(folded_atoms.offsets))
    has_rare_word = np.bincount(owners[folded.zipf < COMMON_WORD], minlength=len(texts)) > 0
    is_any_case = folded.rule & (RULE_MASK | STRIPPED) == ANY_CASE | STRIPPED
    folded.rule[is_any_case & ~has_rare_word] |= SAME_CASE
    return alias_list(atoms, zipf, _keys(atoms), flag=0), folded


def _are_stripped(
    texts: pa.Array, atoms: Atoms, is_changed: np.ndarray, language: str
) -> np.ndarray:
    """Whether folding takes an ending off each alias's last word, and that word is capitalised."""
    is_stripped = is_changed & (atoms.capitals & 1 > 0)
    if is_english(language):
        is_stripped &= atoms.flags & ENDS_IN_S > 0
    has_accent = pc.match_substring_regex(texts, r"[\x{c0}-\x{24f}]\S*$")  # which is what changes
    return np.append(False, is_stripped)[atoms.offsets[1:]] & ~np.asarray(has_accent, bool)


def folded_keys_of(names: list[str], config: LinkerConfig) -> np.ndarray:
    """A key for each name that all of its variants share."""
    if not names:
        return np.zeros(0, np.uint64)
    texts = normalise(pa.array(names, pa.large_string()), config.normalize)
    atoms = config.fold(Atoms.of(texts, config.words.orthography), texts)
    return _keys(atoms.where(~are_fillers(atoms)))


def _keys(atoms: Atoms) -> np.ndarray:
    return hash_ranges(atoms, atoms.offsets[:-1], atoms.offsets[1:]).keys

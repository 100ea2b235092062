"""Folds the ways of writing a word into one, so that `tumours` matches `Tumor`.

A folded word need not be a word of the language. Text and aliases only have to agree on it.
"""

import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa
import Stemmer

from ...kernels.arrays import Ragged, pc
from ...kernels.distinct import number_distinct
from ...kernels.search import equal_ranges
from ...words.orthography import Orthography
from .atoms import BARRIER, FOLDED, JOINED, UNSPACED, WITH_CLITICS, WORD, Atoms, is_any_of, keys_of

MAX_CACHED_WORDS = 1 << 21

# English has few endings, and its stemmer would also join `infection` with `infected`. Each rule
# is a pattern and its replacement, and they apply in order.
_ENGLISH_RULES = (
    (r"(..[iy])z((?:e|ed|er|ing|ation)s?)$", r"\1s\2"),
    (r"(mov|cook|calor|zomb|self|hood|smooth|brown|rook|ser|spec)ies$", r"\1ie"),
    (r"(...)ies$", r"\1y"),
    (r"(..(?:ss|sh|ch|x|z))es?$", r"\1"),
    (r"(..)(?:sis|ses)$", r"\1se"),  # diagnosis, diagnoses, and also diseases
    (r"(..[^su])s$", r"\1"),
    (r"(..[^aeo])use$", r"\1us"),  # what is left of viruses
    (r"(...)ae$", r"\1a"),
    (r"(.)[ao]e(...)", r"\1e\2"),
    (r"^[ao]e(...)", r"e\1"),
    (r"(...)our(s?|ed|ing|al|ite)$", r"\1or\2"),
    (r"(..[bt])re$", r"\1er"),
    (r"(..ici)ency$", r"\1ent"),  # iron deficiency, iron-deficient
)
_ENGLISH_CHANGES = "|".join(pattern for pattern, _ in _ENGLISH_RULES)
_LATIN_ACCENTS = r"(\p{Latin})\p{Mn}+"
# I, V and X are also words and letters, and are numerals only after a word of `_NUMBERED`.
_SYMBOLS = {"ii": "2", "iii": "3", "iv": "4", "vi": "6", "vii": "7", "viii": "8", "ix": "9"}
_SYMBOLS |= {"\u03b1": "alpha", "β": "beta", "\u03b3": "gamma", "δ": "delta", "κ": "kappa"}
_LETTER_NUMERALS = {"i": "1", "v": "5", "x": "10"}
_NUMBERED = ("type", "class", "phase", "stage", "grade")


def is_english(language: str) -> bool:
    return _primary(language) == "en"


def _primary(language: str) -> str:
    return language.lower().replace("_", "-").partition("-")[0]


def fold_words(words: pa.Array, language: str) -> pa.Array:
    """Takes caseless words. Languages other than English are stemmed, if Snowball has them."""
    if is_english(language):
        words = _without_accents(words)
        may_change = pc.match_substring_regex(words, _ENGLISH_CHANGES)
        changed = words.filter(may_change)
        for pattern, replacement in _ENGLISH_RULES:
            changed = pc.replace_substring_regex(changed, pattern, replacement)
        words = pc.replace_with_mask(words, may_change, changed)
    else:
        words = _without_accents(_stemmed(words, language))
    symbols = pc.index_in(words, pa.array(list(_SYMBOLS), words.type))
    return pc.coalesce(pa.array(list(_SYMBOLS.values()), words.type).take(symbols), words)


def _stemmed(words: pa.Array, language: str) -> pa.Array:
    try:
        stemmer = Stemmer.Stemmer(_primary(language), maxCacheSize=0)
    except KeyError:
        return words
    stems = pa.array(stemmer.stemWords(words.to_pylist()), words.type)
    if _primary(language) != "de":
        return stems
    # A German -er mostly makes another word: a Drucker is no Druck.
    is_derived = pc.match_substring_regex(words, "er[ns]?$")
    return pc.if_else(is_derived, pc.replace_substring_regex(words, "er[ns]$", "er"), stems)


def _without_accents(words: pa.Array) -> pa.Array:
    has_accents = pc.invert(pc.string_is_ascii(words))
    decomposed = pc.utf8_normalize(words.filter(has_accents), "NFD").to_pylist()
    bare = pc.replace_substring_regex(pa.array(decomposed, words.type), _LATIN_ACCENTS, r"\1")
    composed = [unicodedata.normalize("NFC", word) for word in bare.to_pylist()]
    return pc.replace_with_mask(words, has_accents, pa.array(composed, words.type))


class WordFolder:
    """Gives atoms the keys of their folded words. Each distinct word is folded only once."""

    def __init__(self, language: str, orthography: Orthography):
        self._language = language
        self._orthography = orthography
        # The sorted keys of words, and their folded keys. Threads replace the pair as a whole.
        self._known = (np.zeros(0, np.uint64), np.zeros(0, np.uint64))

    def fold(self, atoms: Atoms, texts: pa.Array) -> Atoms:
        key_bytes = Ragged(8 * np.arange(len(atoms.key) + 1), atoms.key.view(np.uint8))
        _, ids = number_distinct(key_bytes)
        examples = np.empty(int(ids.max(initial=0)) + bool(len(ids)), np.int64)
        examples[ids] = np.arange(len(ids))
        keys = self._folded_keys(atoms, examples, texts)[ids]

        numbered = np.flatnonzero(is_any_of(keys[:-1], _NUMBERED)) + 1
        numbered = numbered[atoms.flags[numbered] & BARRIER == 0]
        for letter, number in _LETTER_NUMERALS.items():
            keys[numbered[is_any_of(keys[numbered], (letter,))]] = keys_of((number,))[0]
        return atoms._replace(key=keys)

    def _folded_keys(self, atoms: Atoms, examples: np.ndarray, texts: pa.Array) -> np.ndarray:
        """`examples` has one atom of each distinct key."""
        known_keys, known_folded = self._known
        keys = atoms.key[examples]
        rows, ends = equal_ranges(known_keys, keys)
        is_known = rows < ends
        folded = keys.copy()
        folded[is_known] = known_folded[rows[is_known]]
        new = np.flatnonzero(~is_known)
        if not len(new):
            return folded
        new = new[np.argsort(keys[new])]
        folded[new] = self._fold_atoms(atoms, examples[new], texts)
        if len(known_keys) < MAX_CACHED_WORDS:
            self._known = (
                np.insert(known_keys, rows[new], keys[new]),
                np.insert(known_folded, rows[new], folded[new]),
            )
        return folded

    def _fold_atoms(self, atoms: Atoms, indices: np.ndarray, texts: pa.Array) -> np.ndarray:
        words = caseless_words(atoms, indices, texts, self._orthography)
        folded = Atoms.of(fold_words(words, self._language), self._orthography)
        # Where clitics are dropped, an atom's key is no longer that of its characters.
        is_foldable = atoms.flags[indices] & (WORD | WITH_CLITICS | UNSPACED) == WORD
        is_one_atom = is_foldable & (np.diff(folded.offsets) == 1)
        keys = atoms.key[indices]
        keys[is_one_atom] = folded.key[folded.offsets[:-1][is_one_atom]]
        return keys


@cache
def word_folder(language: str, orthography: Orthography) -> WordFolder:
    return WordFolder(language, orthography)


def caseless_words(
    atoms: Atoms, indices: np.ndarray, texts: pa.Array, orthography: Orthography
) -> pa.Array:
    """These atoms as their keys read them. Two atoms with one key give the same word."""
    text = concatenated(texts)
    spans = zip(atoms.start[indices].tolist(), atoms.end[indices].tolist(), strict=True)
    words = pa.array([text[start:end] for start, end in spans], pa.large_string())
    is_special = ~np.asarray(pc.string_is_ascii(words), bool) | (orthography is Orthography.TURKIC)
    special = [
        orthography.caseless(orthography.plain(word))
        for word in words.filter(is_special).to_pylist()
    ]
    return pc.replace_with_mask(pc.ascii_lower(words), is_special, pa.array(special, words.type))


def concatenated(texts: pa.Array) -> str:
    """The texts laid end to end, which is what the offsets of atoms count through."""
    return str(Ragged.of(texts.cast(pa.large_string())).values.data, "utf-8")


def without_fillers(atoms: Atoms, folded: Atoms) -> Atoms:
    """The folded atoms that a variant is matched among. Those that differ are flagged FOLDED."""
    is_filler = are_fillers(folded)
    is_changed = folded.key != atoms.key
    is_changed[1:] |= is_filler[:-1]
    flags = folded.flags | np.where(is_changed, np.uint16(FOLDED), np.uint16(0))
    return folded._replace(flags=flags).where(~is_filler)


def are_fillers(atoms: Atoms) -> np.ndarray:
    """Flags what writers put inside a name or not: hyphens, `'s`, and an `(ABBREVIATION)`."""
    flags = np.append(atoms.flags, np.full(3, BARRIER, np.uint16))
    marks = np.flatnonzero(is_any_of(atoms.key, ("-", "'", "(")))
    marks = marks[flags[marks] & BARRIER == 0]

    def is_word(distance: int) -> np.ndarray:
        return flags[marks + distance] & (WORD | BARRIER) == WORD

    def is_at(distance: int, *strings: str) -> np.ndarray:
        return is_any_of(atoms.key.take(marks + distance, mode="clip"), strings)

    is_joined = flags[marks] & JOINED > 0
    is_before_word = is_word(1) & (flags[marks + 1] & JOINED > 0)
    is_hyphen = is_at(0, "-") & is_joined & is_word(1)
    is_apostrophe = is_at(0, "'") & is_joined
    is_possessive = is_apostrophe & is_before_word & is_at(1, "s") & is_word(2)
    is_plural_possessive = is_apostrophe & is_word(1) & ~is_before_word
    is_abbreviation = is_at(0, "(") & is_word(1) & is_at(2, ")") & is_word(3)
    is_abbreviation &= flags[marks + 2] & BARRIER == 0
    is_abbreviation[is_abbreviation] = atoms.capitals[marks[is_abbreviation] + 1] > 1

    is_filler = np.zeros(len(atoms.key), np.bool_)
    is_filler[marks[is_hyphen | is_plural_possessive]] = True
    for starts_filler, length in ((is_possessive, 2), (is_abbreviation, 3)):
        is_filler[marks[starts_filler, None] + np.arange(length)] = True
    return is_filler

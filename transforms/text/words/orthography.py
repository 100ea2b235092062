"""What each character is to a word, and how case is folded.

The vocabulary, the linker and the taggers all take their rules from here.
"""

import unicodedata
from collections.abc import Sequence
from enum import Enum, StrEnum, auto
from functools import cache

import regex

from ....schemas.config.settings import is_turkic

ZERO_WIDTH_SPACE = "\u200b"  # the one invisible character that divides words (UAX 29)
STRESS_MARKS = "\u0300\u0301"
STRESSED_VOWELS = "аеёиоуыэюяъєіїАЕЁИОУЫЭЮЯЪЄІЇ"  # Cyrillic
_INVISIBLE = rf"[\p{{Default_Ignorable_Code_Point}}&&[^{ZERO_WIDTH_SPACE}]]"
_HEBREW_POINTS = "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
_ARABIC_VOWELS = (
    "\u0610-\u061a\u064b-\u0652\u0656-\u065e\u0670\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed"
)
_SYRIAC_VOWELS = "\u0730-\u074a"
_TATWEEL = "\u0640"
# A word is the same word with or without these. Exported tokenizers use this pattern too.
OPTIONAL = (
    f"[{_INVISIBLE}{_HEBREW_POINTS}{_ARABIC_VOWELS}{_SYRIAC_VOWELS}{_TATWEEL}]"
    f"|[{STRESS_MARKS}](?<=[{STRESSED_VOWELS}].)"
)
# The letters and marks of the scripts that ICU divides into words by its dictionaries.
SOUTHEAST_ASIAN = r"[\p{Line_Break=SA}&&[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"

_OPTIONAL = regex.compile(OPTIONAL, regex.V1)
_SOUTHEAST_ASIAN = regex.compile(SOUTHEAST_ASIAN, regex.V1)
HAN_CHARACTER = regex.compile(r"\p{Han}")
KANA_CHARACTER = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_GREEK = regex.compile(r"\p{Greek}")


class Role(Enum):
    OTHER = auto()  # white space, punctuation and symbols
    INVISIBLE = auto()  # such as a soft hyphen or a bidi mark
    OPTIONAL = auto()  # such as an Arabic vowel sign, which goes with the letter before it
    MARK = auto()  # any other combining mark
    ALPHANUMERIC = auto()
    SOUTHEAST_ASIAN = auto()
    HAN = auto()
    KANA = auto()


class Orthography(StrEnum):
    """The rules by which text was read. A stored model keeps the rules it was built with."""

    UNICODE = "unicode"
    TURKIC = "turkic"  # The capital of i has a dot, and that of the dotless i has none.
    LEGACY = "0.1.0"  # No character is optional, and a run of Thai letters is one word.

    @classmethod
    def of(cls, language: str | None) -> "Orthography":
        return cls.TURKIC if is_turkic(language) else cls.UNICODE

    @property
    def special_capitals(self) -> dict[str, str]:
        """The capitals that `str.lower` gets wrong, with their small letters. Order matters."""
        return _SPECIAL_CAPITALS[self]

    def role(self, character: str) -> Role:
        return _role(character, is_legacy=self is Orthography.LEGACY)

    def spell(self, word: str, lowercase: bool = True) -> str:
        """The word as a vocabulary lists it."""
        word = self.plain(word)
        return self.lowercase(word) if lowercase else word

    def plain(self, word: str) -> str:
        """The word without its optional characters. An emoji keeps its joiners."""
        if self is Orthography.LEGACY or not _OPTIONAL.search(word):
            return word
        plain = _OPTIONAL.sub("", word)
        return plain if any(map(str.isalnum, plain)) else word

    def lowercase(self, text: str) -> str:
        for capital, small in self.special_capitals.items():
            text = text.replace(capital, small)
        return text.lower()

    def caseless(self, text: str) -> str:
        """Folds case so that a word matches its capitals, which lack ß and Greek accents."""
        if self is Orthography.LEGACY:
            return "".join(character.lower()[0] for character in text).replace("ς", "σ")
        return "".join(map(_folded, self.lowercase(text)))

    def essential_positions(self, text: str) -> Sequence[int]:
        """The index of each character that is not optional."""
        if self is Orthography.LEGACY or not _OPTIONAL.search(text):
            return range(len(text))
        optional = {match.start() for match in _OPTIONAL.finditer(text)}
        return [index for index in range(len(text)) if index not in optional]


_SPECIAL_CAPITALS = {
    Orthography.UNICODE: {"İ": "i"},
    Orthography.TURKIC: {"İ": "i", "I\u0307": "i", "I": "ı"},
    Orthography.LEGACY: {},
}


def has_greek_accent(character: str) -> bool:
    return bool(_GREEK.match(character)) and len(unicodedata.normalize("NFD", character)) > 1


@cache
def _folded(character: str) -> str:
    folded = character.casefold()
    if not has_greek_accent(character):
        return folded
    return "".join(filter(str.isalpha, unicodedata.normalize("NFD", folded))) or folded


@cache
def _role(character: str, is_legacy: bool) -> Role:
    category = unicodedata.category(character)[0]
    if not is_legacy and _OPTIONAL.match(character):
        return Role.OPTIONAL if category in "LM" else Role.INVISIBLE
    if category == "M" or character in "\u200c\u200d":
        return Role.MARK
    if category not in "LN":
        return Role.OTHER
    if HAN_CHARACTER.match(character):
        return Role.HAN
    if KANA_CHARACTER.match(character):
        return Role.KANA
    if not is_legacy and _SOUTHEAST_ASIAN.match(character):
        return Role.SOUTHEAST_ASIAN
    return Role.ALPHANUMERIC

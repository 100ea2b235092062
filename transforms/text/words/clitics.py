"""Small words that are written as one with a name: Korean particles, Arabic and Hebrew prefixes.

A word stays whole in the vocabulary. A mention may leave its clitics out.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import regex

from .orthography import Orthography

TAKES_CLITICS = regex.compile(r"[\p{Hangul}\p{Arabic}\p{Hebrew}]")
MAX_PREFIX_LETTERS = 5
MAX_PARTICLE_LETTERS = 8
# These have the script of Arabic or Hebrew, and not the prefixes.
_LANGUAGES_WITHOUT_PREFIXES = ("fa", "ur", "ps", "ku", "ckb", "sd", "ug", "yi")
# A name is seldom found with one prefix this many times as often as without any.
_MAX_PREFIXED_RATIO = 5
_MIN_LISTED_FREQUENCY = 1e-6

# The prefixes mean, in order: and, so; with, like, to; the. After `to`, `the` loses a letter.
_ARABIC = re.compile("[وف]?(?:[بك]?(?:ال)?|لل?)")
_ELIDED_ARTICLE = re.compile("[وف]?ل(?=ل)")
# The prefixes mean, in order: and; that, when, since; in, like, to, from; the.
_HEBREW = re.compile("ו?(?:ש|כש|מש|לכש)?(?:[בכל]|מ?ה?)")

_CASES = (
    "이 가 께서 을 를 의 에 에서 에게 에게서 에다 에다가 한테 한테서 께 더러 로 으로 로서 으로서 "
    "로써 으로써 와 과 랑 이랑 하고 보다 처럼 만큼 같이 대로"
)
_AUXILIARIES = (
    "은 는 도 만 부터 까지 마다 조차 마저 밖에 뿐 나 이나 든지 이든지 라도 이라도 야말로 이야말로"
)
_COPULAS = (
    "(?:이?(?:다|며|고|지만|라|라고|라는|라면|라서|란|죠|던)|이(?:자|면|므로|기도|기에|어서|에요)|"
    "(?:이었|였)(?:다|고|던|으며|으나|지만|는데|습니다|어요)|인|인데|인가|인지|임을|입니다|예요|야|이야)"
)
_PARTICLE = "|".join(f"{_CASES} {_AUXILIARIES}".split())
# A word may end in an honorific, a plural, up to three particles, and a form of `to be`.
_KOREAN = re.compile(f"[님씨]?들?(?:{_PARTICLE}){{0,3}}{_COPULAS}?")
_AFTER_A_VOWEL = "가는를와랑나로라란며고였예"
_AFTER_A_CONSONANT = "은을과으"
# Unicode orders Hangul syllables so that their final consonants cycle, with 0 for none.
_FIRST_SYLLABLE = 0xAC00
_FINAL_CONSONANTS = 28
_FINAL_RIEUL = 8


class Stem(NamedTuple):
    """What is left of a word without a prefix, or without its particles."""

    start: int
    end: int
    spelling: str  # as it is written alone
    language: str  # of the clitic


@lru_cache(1 << 16)
def stems_of(word: str, language: str = "") -> tuple[Stem, ...]:
    """All stems that the letters allow, the longest first. `language` is that of the text."""
    positions = list(Orthography.UNICODE.essential_positions(word))
    plain = "".join(word[position] for position in positions)
    stems = list(_without_particles(plain))
    base_language = re.split("[-_]", language.lower())[0]
    if base_language not in _LANGUAGES_WITHOUT_PREFIXES:
        stems += _without_prefixes(plain)
    edges = [*positions, len(word)]
    return tuple(stem._replace(start=edges[stem.start], end=edges[stem.end]) for stem in stems)


def is_false_stem(word: str, stem: Stem) -> bool:
    """Whether the word only seems to have this stem, as 고양이 (cat) seems to have 고양 (Goyang).

    The Korean word list has no word with a particle. The others do have words with prefixes.
    """
    frequencies = _frequencies(stem.language)
    spell = Orthography.UNICODE.spell
    if stem.language == "ko":
        return any(spell(word[:end]) in frequencies for end in range(stem.end + 1, len(word) + 1))
    limit = _MAX_PREFIXED_RATIO * frequencies.get(spell(stem.spelling), _MIN_LISTED_FREQUENCY)
    return any(frequencies.get(spell(word[start:]), 0) > limit for start in range(stem.start))


def _without_prefixes(word: str) -> Iterator[Stem]:
    elided = _ELIDED_ARTICLE.match(word)
    for start in range(1, min(MAX_PREFIX_LETTERS + 1, len(word) - 1)):
        if elided and start == elided.end():
            yield Stem(start, len(word), "\N{ARABIC LETTER ALEF}" + word[start:], "ar")
        for language, prefix in (("ar", _ARABIC), ("he", _HEBREW)):
            if prefix.fullmatch(word, 0, start):
                yield Stem(start, len(word), word[start:], language)


def _without_particles(word: str) -> Iterator[Stem]:
    for end in reversed(range(max(1, len(word) - MAX_PARTICLE_LETTERS), len(word))):
        if _KOREAN.fullmatch(word, end) and _may_follow(word[end - 1], word[end:]):
            yield Stem(0, end, word[:end], "ko")


def _may_follow(last: str, particles: str) -> bool:
    """Many particles have one form after a vowel, and another after a consonant."""
    if not "가" <= last <= "힣":  # The sound of a foreign word or a number is unknown.
        return True
    final = (ord(last) - _FIRST_SYLLABLE) % _FINAL_CONSONANTS
    if not final:
        return particles != "이" and particles[0] not in _AFTER_A_CONSONANT
    return particles[0] not in _AFTER_A_VOWEL or (particles[0] == "로" and final == _FINAL_RIEUL)


@cache
def _frequencies(language: str) -> dict[str, float]:
    import wordfreq

    return wordfreq.get_frequency_dict(language, "small")

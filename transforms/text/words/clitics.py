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
LONGEST_PREFIX, LONGEST_PARTICLES = 5, 8  # letters
# These have the script of Arabic or Hebrew, and not the prefixes.
_WITHOUT_PREFIXES = ("fa", "ur", "ps", "ku", "ckb", "sd", "ug", "yi")
# A name is seldom found with one prefix this many times as often as without any.
_MOST_PREFIXED, _LEAST_LISTED = 5, 1e-6

# And, so; with, like, to; the. After `to`, `the` loses its first letter.
_ARABIC = re.compile("[وف]?(?:[بك]?(?:ال)?|لل?)")
_ELIDED_ARTICLE = re.compile("[وف]?ل(?=ل)")
# And; that, when, since; in, like, to, from; the.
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
# A plural or an honorific, up to three particles, and a form of `to be`. Each is optional.
_KOREAN = re.compile(f"[님씨]?들?(?:{_PARTICLE}){{0,3}}{_COPULAS}?")
_AFTER_A_VOWEL, _AFTER_A_CONSONANT = "가는를와랑나로라란며고였예", "은을과으"
_FIRST_SYLLABLE, _FINALS, _FINAL_RIEUL = 0xAC00, 28, 8


class Stem(NamedTuple):
    """What is left of a word without a prefix, or without its particles."""

    start: int
    end: int
    spelling: str  # as it is written alone
    language: str  # of the clitic


@lru_cache(1 << 16)
def stems_of(word: str, language: str = "") -> tuple[Stem, ...]:
    """All that the letters allow, the longest first. `language` is that of the text."""
    places = [*Orthography.UNICODE.essential_places(word), len(word)]
    plain = "".join(word[at] for at in places[:-1])
    stems = [*_without_particles(plain)]
    if re.split("[-_]", language.lower())[0] not in _WITHOUT_PREFIXES:
        stems += _without_prefixes(plain)
    return tuple(stem._replace(start=places[stem.start], end=places[stem.end]) for stem in stems)


def is_chance_stem(word: str, stem: Stem) -> bool:
    """Whether the word is another one that only looks so, as 고양이 (cat) is not of 고양 (Goyang).

    The Korean list has no word with a particle. The others do have words with prefixes.
    """
    frequencies, spell = _frequencies(stem.language), Orthography.UNICODE.spell
    if stem.language == "ko":
        return any(spell(word[:end]) in frequencies for end in range(stem.end + 1, len(word) + 1))
    most = _MOST_PREFIXED * frequencies.get(spell(stem.spelling), _LEAST_LISTED)
    return any(frequencies.get(spell(word[start:]), 0) > most for start in range(stem.start))


def _without_prefixes(word: str) -> Iterator[Stem]:
    elided = _ELIDED_ARTICLE.match(word)
    for start in range(1, min(LONGEST_PREFIX + 1, len(word) - 1)):
        if elided and start == elided.end():
            yield Stem(start, len(word), "\N{ARABIC LETTER ALEF}" + word[start:], "ar")
        for language, prefix in (("ar", _ARABIC), ("he", _HEBREW)):
            if prefix.fullmatch(word, 0, start):
                yield Stem(start, len(word), word[start:], language)


def _without_particles(word: str) -> Iterator[Stem]:
    for end in reversed(range(max(1, len(word) - LONGEST_PARTICLES), len(word))):
        if _KOREAN.fullmatch(word, end) and _may_follow(word[end - 1], word[end:]):
            yield Stem(0, end, word[:end], "ko")


def _may_follow(last: str, particles: str) -> bool:
    """Many particles have one form after a vowel, and another after a consonant."""
    if not "가" <= last <= "힣":  # the sound of a foreign word or a figure is unknown
        return True
    final = (ord(last) - _FIRST_SYLLABLE) % _FINALS
    if not final:
        return particles != "이" and particles[0] not in _AFTER_A_CONSONANT
    return particles[0] not in _AFTER_A_VOWEL or (particles[0] == "로" and final == _FINAL_RIEUL)


@cache
def _frequencies(language: str) -> dict[str, float]:
    import wordfreq

    return wordfreq.get_frequency_dict(language, "small")

"""Classifies the targets of a wiki's links, and normalises its titles."""

import re
import unicodedata
from dataclasses import dataclass
from enum import Enum, auto
from html import unescape
from urllib.parse import unquote

FILE_NAMESPACE = 6
CATEGORY_NAMESPACE = 14
# These names work on every wiki, beside those that its dump lists.
CANONICAL_NAMESPACES = {
    "media": -2,
    "special": -1,
    "talk": 1,
    "user": 2,
    "user talk": 3,
    "project": 4,
    "wikipedia": 4,
    "wp": 4,
    "file": FILE_NAMESPACE,
    "image": FILE_NAMESPACE,
    "mediawiki": 8,
    "template": 10,
    "help": 12,
    "category": CATEGORY_NAMESPACE,
    "portal": 100,
    "module": 828,
    # Dumps do not list a namespace's aliases. Files need none here, as their suffixes reveal them.
    "分类": CATEGORY_NAMESPACE,
    "分類": CATEGORY_NAMESPACE,
    "カテゴリ": CATEGORY_NAMESPACE,
}
_MEDIA = re.compile(r"(?i)\.(jpe?g|png|gif|svg|tiff?|webp|webm|og[gav]|mid|wav|mp3|pdf|djvu)$")
_SISTER_PROJECTS = set(
    "w wikt wiktionary s wikisource q wikiquote b wikibooks n wikinews v wikiversity voy c commons "
    "wikivoyage d wikidata m meta mw species wikispecies foundation wmf phab doi hdl arxiv".split()
)
_LANGUAGE = re.compile(r"[a-z]{2,3}(-[a-z]+)*|simple")
_ILLEGAL_IN_TITLE = re.compile(r"[<>{}\[\]|\x00-\x1f]")


class LinkKind(Enum):
    ARTICLE = auto()
    TEXT = auto()  # Its label is part of the text, but its target is no article of this wiki.
    HIDDEN = auto()  # It is a picture, a category, or the same page in another language.


@dataclass
class Site:
    name: str
    capitalises: bool  # If true, the first letter of a title is always in upper case.
    namespaces: dict[str, int]  # The keys are in lower case.

    def namespace_of(self, title: str) -> int:
        prefix, colon, _ = title.partition(":")
        return self.namespaces.get(_normalise_spaces(prefix).lower(), 0) if colon else 0

    def link_kind(self, target: str, has_label: bool) -> LinkKind:
        if ":" not in target:
            return LinkKind.ARTICLE
        is_inline = target.startswith(":")  # A leading colon shows a link that would be hidden.
        prefix, colon, rest = target.lstrip(": ").partition(":")
        if not colon:
            return LinkKind.ARTICLE
        name = _normalise_spaces(prefix).lower()
        namespace = self.namespaces.get(name) or CANONICAL_NAMESPACES.get(name)
        is_media = not namespace and _MEDIA.search(rest.rstrip())
        if is_media or namespace in (FILE_NAMESPACE, CATEGORY_NAMESPACE):
            return LinkKind.TEXT if is_inline else LinkKind.HIDDEN
        if namespace or (name in _SISTER_PROJECTS and not rest.startswith(" ")):
            return LinkKind.TEXT
        if _LANGUAGE.fullmatch(prefix):
            return LinkKind.TEXT if is_inline or has_label else LinkKind.HIDDEN
        return LinkKind.ARTICLE

    def title_of(self, target: str) -> str:
        """The canonical title under which MediaWiki stores a page. It is empty if it is invalid."""
        if target.isascii() and target.replace(" ", "").isalnum():  # Most take this fast path.
            title = " ".join(target.split())
            return title[0].upper() + title[1:] if self.capitalises else title
        if "%" in target:
            target = unquote(target)
        if "&" in target:
            target = decode_entities(target)
        if not target.isascii():
            target = unicodedata.normalize("NFC", re.sub("[\u200e\u200f\u202a-\u202e]", "", target))
        title = _normalise_spaces(target.partition("#")[0].lstrip(": "))
        if _ILLEGAL_IN_TITLE.search(title):
            return ""
        initial = title[:1].upper()
        if self.capitalises and len(initial) == 1:  # A letter such as ß has no single capital.
            return initial + title[1:]
        return title


def decode_entities(text: str) -> str:
    """Decodes only the HTML entities that end with a semicolon, so that `?a=1&copy=2` is kept."""
    return re.sub(r"&(?:\w{2,31}|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});", _decode_entity, text)


def _decode_entity(entity: re.Match[str]) -> str:
    text = unescape(entity[0])
    # A longer result means that only a prefix was decoded, such as the &not of &notanentity;.
    return entity[0] if len(text) > 2 else text


def _normalise_spaces(text: str) -> str:
    return " ".join(text.replace("_", " ").split())

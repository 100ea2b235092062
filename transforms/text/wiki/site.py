"""What a link's target is on one wiki: an article, something shown elsewhere, or neither."""

import re
import unicodedata
from dataclasses import dataclass
from enum import Enum, auto
from html import unescape
from urllib.parse import unquote

FILE, CATEGORY = 6, 14
# These work on every wiki, beside the names that its dump lists.
CANONICAL = {"media": -2, "special": -1, "talk": 1, "user": 2, "user talk": 3, "project": 4}
CANONICAL |= {"wikipedia": 4, "wp": 4, "file": FILE, "image": FILE, "mediawiki": 8, "template": 10}
CANONICAL |= {"help": 12, "category": CATEGORY, "portal": 100, "module": 828}
# Dumps do not list a namespace's other spellings. A file gives itself away by its suffix.
CANONICAL |= {"分类": CATEGORY, "分類": CATEGORY, "カテゴリ": CATEGORY}
_MEDIA = re.compile(r"(?i)\.(jpe?g|png|gif|svg|tiff?|webp|webm|og[gav]|mid|wav|mp3|pdf|djvu)$")
_SISTERS = set(
    "w wikt wiktionary s wikisource q wikiquote b wikibooks n wikinews v wikiversity voy c commons "
    "wikivoyage d wikidata m meta mw species wikispecies foundation wmf phab doi hdl arxiv".split()
)
_LANGUAGE = re.compile(r"[a-z]{2,3}(-[a-z]+)*|simple")
_NO_TITLE = re.compile(r"[<>{}\[\]|\x00-\x1f]")


class LinkKind(Enum):
    ARTICLE = auto()
    TEXT = auto()  # its label is read, but it names no article here
    HIDDEN = auto()  # a picture, a category, or the same page in another language


@dataclass
class Site:
    name: str
    capitalises: bool
    namespaces: dict[str, int]  # by their names in lower case

    def namespace_of(self, title: str) -> int:
        prefix, colon, _ = title.partition(":")
        return self.namespaces.get(_spaced(prefix).lower(), 0) if colon else 0

    def kind_of(self, target: str, labelled: bool) -> LinkKind:
        if ":" not in target:
            return LinkKind.ARTICLE
        shown, title = target.startswith(":"), target.lstrip(": ")
        prefix, colon, rest = title.partition(":")
        folded = _spaced(prefix).lower()
        namespace = self.namespace_of(title) or (CANONICAL.get(folded, 0) if colon else 0)
        if namespace in (FILE, CATEGORY) or (not namespace and _MEDIA.search(rest.rstrip())):
            return LinkKind.TEXT if shown else LinkKind.HIDDEN
        if namespace or (colon and folded in _SISTERS and not rest.startswith(" ")):
            return LinkKind.TEXT
        if colon and _LANGUAGE.fullmatch(prefix):
            return LinkKind.TEXT if shown or labelled else LinkKind.HIDDEN
        return LinkKind.ARTICLE

    def title_of(self, target: str) -> str:
        """The one spelling that MediaWiki files a page under. Empty if it is no title."""
        if target.isascii() and target.replace(" ", "").isalnum():  # as most are
            title = " ".join(target.split())
            return title[0].upper() + title[1:] if self.capitalises else title
        if "%" in target:
            target = unquote(target)
        if "&" in target:
            target = decode_entities(target)
        if not target.isascii():
            target = unicodedata.normalize("NFC", re.sub("[\u200e\u200f\u202a-\u202e]", "", target))
        title = _spaced(target.partition("#")[0].lstrip(": "))
        if _NO_TITLE.search(title):
            return ""
        if self.capitalises and len(first := title[:1].upper()) == 1:
            return first + title[1:]
        return title


def decode_entities(text: str) -> str:
    """Only those with a semicolon, so that `?a=1&copy=2` stays."""
    return re.sub(r"&(?:\w{2,31}|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});", _decoded, text)


def _decoded(entity: re.Match[str]) -> str:
    text = unescape(entity[0])
    return entity[0] if len(text) > 2 else text  # such as &notanentity;, which begins with &not


def _spaced(text: str) -> str:
    return " ".join(text.replace("_", " ").split())

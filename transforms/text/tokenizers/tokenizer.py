"""Any tokenizer, ours or a checkpoint's: its special tokens, what its ids spell, and encoding."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain, count, pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import regex
from tokenizers import AddedToken, Tokenizer

from ....schemas.errors import TextmillError
from ....schemas.lazy import resolve
from ....schemas.storage.atomic import write_json
from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import Ragged, offsets_of
from .template import Template

FILES = ("tokenizer.json", "tokenizer_config.json")
# What each role's token is called, where the configuration does not say.
ROLES = {
    "pad": ("[PAD]", "<pad>"),
    "cls": ("[CLS]", "<s>"),
    "sep": ("[SEP]", "</s>"),
    "mask": ("[MASK]", "<mask>"),
    "unk": ("[UNK]", "<unk>"),
    "bos": (),
    "eos": (),
}
ENDS = ("bos_token", "eos_token")  # in a configuration, a language model's start and end
SENTINELS = 100
END_OF_TEXT = "<|endoftext|>"
WORDS = "words"  # in a configuration, how a vocabulary of whole words finds them
ADDED = "added_tokens_decoder"  # in a configuration, the added tokens by id
_AT_ONCE = 250_000  # characters, since the library keeps about 100 bytes for each token
_GROUP = 128  # texts
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}\n][\p{Pe}\p{Pf}\"']*\s*$")


class SpecialTokens(NamedTuple):
    """The ids around an example's text. An encoder-decoder's has nothing before it: `cls` is -1."""

    cls: int
    sep: int
    pad: int


class TextTokenizer:
    def __init__(self, tokenizer: Tokenizer, config: Mapping[str, Any]):
        """`config` is a `tokenizer_config.json`."""
        self.tokenizer, self.roles = tokenizer, {}
        for role, usual in ROLES.items():
            names = (content_of(config.get(f"{role}_token")), *usual)
            known = (name for name in names if name and tokenizer.token_to_id(name) is not None)
            if name := next(known, None):
                self.roles[role] = name
        self.decodes = bool(config.get("decodes"))

    @staticmethod
    def make(tokenizer: Tokenizer, config: Mapping[str, Any]) -> "TextTokenizer":
        kind = (
            resolve(".word_tokens:WordTokenizer", __package__) if WORDS in config else TextTokenizer
        )
        return kind(tokenizer, config)

    @classmethod
    def open(cls, files: Mapping[str, Path]) -> "TextTokenizer":
        config = orjson.loads(files[FILES[1]].read_bytes()) if FILES[1] in files else {}
        return cls.make(restored(files[FILES[0]].read_bytes(), config), config)

    def write(self, folder: Path, fills_blanks: bool = False, **config: Any) -> None:
        """So that other tools too read a special token in a text as text, unless it is a blank.

        `tokenizers` finds in a text whatever the first file lists as added, so only the second
        lists those. `transformers` finds all of them or none, and a model of blanks needs its own.
        """
        fields = orjson.loads(self.tokenizer.to_str())
        added, model = fields["added_tokens"], self.tokenizer.model
        blanks = {self.id("mask"), *self.sentinels} if fills_blanks else set()

        def is_listed(token: dict[str, Any]) -> bool:
            has_no_other_id = model.token_to_id(token["content"]) != token["id"]
            return has_no_other_id or token["id"] in blanks or not token["special"]

        if fields["model"]["type"] != "Unigram":  # which would find them among its pieces
            fields["added_tokens"] = [*filter(is_listed, added)]
        (folder / FILES[0]).write_bytes(orjson.dumps(fields))
        by_id = {token["id"]: {k: v for k, v in token.items() if k != "id"} for token in added}
        reading = {"split_special_tokens": not fills_blanks, ADDED: by_id}
        write_json(folder / FILES[1], config | self.config | reading)

    @classmethod
    def of(cls, part: Part, decodes: bool | None = None) -> "TextTokenizer":
        """Given whether a network `decodes`, it has the special tokens that the network needs."""
        return _kept(tuple((n, part.files[n]) for n in FILES if n in part.files), decodes)

    def suited(self, decodes: bool) -> "TextTokenizer":
        """Missing tokens come last, so the ids of text stay as they are."""
        roles = ("pad", "sep") if decodes else ("pad", "cls", "sep", "mask")
        missing = [ROLES[role][0] for role in roles if role not in self.roles]
        if decodes and not self.sentinels:
            missing += [f"<extra_id_{number}>" for number in range(SENTINELS)]
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str()) if missing else self.tokenizer
        tokenizer.add_special_tokens([AddedToken(t, lstrip=True, special=True) for t in missing])
        suited = self.make(tokenizer, self.config | dict.fromkeys(ENDS) | {"decodes": decodes})
        if missing:
            cls, sep = [] if decodes else [suited.id("cls")], [suited.id("sep")]
            tokenizer.post_processor = Template(cls, sep, sep).processor(tokenizer)
        return suited

    def predicting(self) -> "TextTokenizer":
        """For a language model. Its `start` stands before a text, and its `sep` ends one."""
        end, tokens = self.roles.get("eos") or self.roles.get("sep", END_OF_TEXT), self
        if end != self.roles.get("sep"):
            tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
            tokenizer.add_special_tokens([end])
            tokens = self.make(tokenizer, self.config | {"sep_token": end})
        return tokens.following(tokens.template(causal=True))

    @property
    def start(self) -> int:
        """What a language model reads before a text. One with no `bos` token reads its end."""
        return self.id("bos" if "bos" in self.roles else "sep")

    def template(self, causal: bool) -> Template:
        """A language model's has a start only where the tokenizer adds any token to a text."""
        cls, sep, _ = self.frame
        if causal:
            return Template([self.start] if self._adds_tokens else [], [sep], [])
        has_two = self.tokenizer.num_special_tokens_to_add(True) == 4
        return Template([cls] if cls >= 0 else [], [sep, sep] if has_two else [sep], [sep])

    def following(
        self, template: Template, pairs: bool = False, segments: bool = False
    ) -> "TextTokenizer":
        """With a tokenizer that gives other tools this template."""
        if template.is_followed_by(self.tokenizer, pairs, segments):
            return self
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.post_processor = template.processor(tokenizer)
        return self.make(tokenizer, self.config | {"decodes": self.decodes})

    def prompt(self, text: str) -> list[int]:
        """With `start` before it where `transformers` would put one, or where there is no text."""
        return self.template(causal=True).first + self.ids(text) or [self.start]

    def tidy(self, documents: Ragged) -> np.ndarray | None:
        """Which of the tokens of their chunks remain in whole documents, if not all."""
        return None

    @cached_property
    def _adds_tokens(self) -> bool:
        return self.tokenizer.num_special_tokens_to_add(False) > 0

    def __len__(self) -> int:
        return self.tokenizer.get_vocab_size()

    @property
    def config(self) -> dict[str, Any]:
        return {f"{role}_token": name for role, name in self.roles.items()}

    def id(self, role: str) -> int:
        """-1 if no token has this role."""
        id = self.tokenizer.token_to_id(self.roles[role]) if role in self.roles else None
        return -1 if id is None else id

    @property
    def frame(self) -> SpecialTokens:
        return SpecialTokens(-1 if self.decodes else self.id("cls"), self.id("sep"), self.id("pad"))

    @cached_property
    def sentinels(self) -> list[int]:
        ids: Any = (self.tokenizer.token_to_id(f"<extra_id_{number}>") for number in count())
        return list(takewhile(lambda id: id is not None, ids))

    @cached_property
    def special(self) -> np.ndarray:
        """For each id, whether it is no text."""
        added = self.tokenizer.get_added_tokens_decoder()
        ids = [id for id, token in added.items() if token.special]
        return np.isin(np.arange(len(self)), [*ids, *map(self.id, self.roles), *self.sentinels])

    @cached_property
    def wordlike(self) -> np.ndarray:
        """Whether a token has a letter or a digit, or is a fragment of a character."""
        found = [any(c.isalnum() or c == "\ufffd" for c in text) for text in self._texts]
        return np.array(found) & ~self.special

    @cached_property
    def ends_sentence(self) -> np.ndarray:
        return np.array([bool(_SENTENCE_END.search(text)) for text in self._texts])

    @cached_property
    def spaced(self) -> np.ndarray:
        """Whether a token holds the space before it."""
        names = (self.tokenizer.id_to_token(id) or "" for id in range(len(self)))
        return np.array([name.startswith(("\u0120", "\u2581")) for name in names])

    def spell(self, ids: Sequence[int]) -> str:
        """As they read amid a text, and so with the space before a word."""
        first = max(0, self.id("sep"))  # a decoder drops the space at the start
        before = self.tokenizer.decode([first], False)
        return self.tokenizer.decode([first, *ids], False)[len(before) :]

    def ids(self, text: str) -> list[int]:
        require_unicode(text)
        return self._reader.encode(text, add_special_tokens=False).ids

    def ids_amid(self, text: str) -> list[int]:
        """After a word and a space, since some tokenizers add a token at the start of a text."""
        before, both = self.ids("a"), self.ids(f"a {text}")
        return both[len(before) :] if both[: len(before)] == before else self.ids(f" {text}")

    def encode(self, texts: Sequence[str]) -> tuple[Ragged, np.ndarray]:
        """Each text's ids, and the first and last character of each token, as [token, 2]."""
        lengths, ids = [np.zeros(0, np.int64)], [np.zeros(0, np.uint32)]
        spans = [np.zeros(0, np.int64)]
        for batch in _batches(texts):
            # As the words of one input, texts are still read apart, and share one costly record.
            groups = [batch[at : at + _GROUP] for at in range(0, len(batch), _GROUP)]
            found = self._reader.encode_batch(
                groups, is_pretokenized=True, add_special_tokens=False
            )
            for group, each in zip(groups, found, strict=True):
                lengths.append(np.bincount(np.array(each.word_ids, np.int64), minlength=len(group)))
                ids.append(np.array(each.ids, np.uint32))
                spans.append(np.fromiter(chain.from_iterable(each.offsets), np.int64))
        encoded = Ragged(offsets_of(np.concatenate(lengths)), np.concatenate(ids))
        return encoded, np.concatenate(spans).reshape(-1, 2)

    @cached_property
    def _texts(self) -> list[str]:
        return self.tokenizer.decode_batch([[id] for id in range(len(self))], False)

    @cached_property
    def _reader(self) -> Tokenizer:
        """A copy to which special tokens in a text are text."""
        fields = orjson.loads(self.tokenizer.to_str())
        fields["post_processor"] = fields["truncation"] = fields["padding"] = None
        if fields["model"]["type"] == "Unigram":  # they are pieces too, until they hold a space
            pieces = fields["model"]["vocab"]
            hidden = {*np.flatnonzero(self.special[: len(pieces)]).tolist()}
            for id in hidden:
                pieces[id][0] = f" {pieces[id][0]}"
            # Left in this list, they would get new ids and push the other added tokens up.
            fields["added_tokens"] = [t for t in fields["added_tokens"] if t["id"] not in hidden]
        for token in fields["added_tokens"]:
            token["special"] = bool(self.special[token["id"]])
        reader = Tokenizer.from_buffer(orjson.dumps(fields))
        reader.encode_special_tokens = True
        return reader


def restored(data: bytes, config: Mapping[str, Any]) -> Tokenizer:
    """A `tokenizer.json`, with the special tokens that only its configuration lists."""
    tokenizer = Tokenizer.from_buffer(data)
    added = tokenizer.get_added_tokens_decoder()
    for id, token in config.get(ADDED, {}).items():
        is_unlisted = int(id) not in added and tokenizer.token_to_id(token["content"]) == int(id)
        if is_unlisted and token.get("special"):
            tokenizer.add_special_tokens([AddedToken(**token)])
    return tokenizer


def content_of(token: str | dict[str, Any] | None) -> str | None:
    """A configuration names a token by its text, or by a record that has the text."""
    return token["content"] if isinstance(token, dict) else token


def _batches(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    before = offsets_of(np.fromiter(map(len, texts), np.int64))
    edges = sorted({0, *np.searchsorted(before, range(0, before[-1], _AT_ONCE)), len(texts)})
    return (texts[start:end] for start, end in pairwise(edges))


def require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise TextmillError(
            "The text is not valid Unicode. Check the terminal's encoding."
        ) from None


@lru_cache(2)
def _kept(files: tuple[Any, ...], decodes: bool | None) -> TextTokenizer:
    tokens = TextTokenizer.open({name: file.local() for name, file in files})
    return tokens if decodes is None else tokens.suited(decodes)

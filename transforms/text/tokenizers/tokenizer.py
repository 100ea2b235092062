"""Any tokenizer, ours or a checkpoint's: its special tokens, what its ids spell, and encoding.

A `backend` is the `tokenizers.Tokenizer` inside a `TextTokenizer`, and a `config` is the content
of a `tokenizer_config.json`.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import regex
from tokenizers import AddedToken, Tokenizer

from ....schemas.errors import TextmillError
from ....schemas.lazy import resolve
from ....schemas.storage.atomic import write_json
from ....schemas.workspace.artifacts import File, Part
from ..kernels.arrays import Ragged, offsets_of
from .template import Template

TOKENIZER_JSON = "tokenizer.json"
CONFIG_JSON = "tokenizer_config.json"
FILES = (TOKENIZER_JSON, CONFIG_JSON)

# The usual names of each role's token, for a config that names none.
DEFAULT_TOKENS = {
    "pad": ("[PAD]", "<pad>"),
    "cls": ("[CLS]", "<s>"),
    "sep": ("[SEP]", "</s>"),
    "mask": ("[MASK]", "<mask>"),
    "unk": ("[UNK]", "<unk>"),
    "bos": (),
    "eos": (),
}
SENTINELS = 100
END_OF_TEXT = "<|endoftext|>"

# These are keys of a config.
BOS_EOS_KEYS = ("bos_token", "eos_token")
WORDS = "words"  # how a word-level tokenizer splits text
ADDED_TOKENS = "added_tokens_decoder"  # the added tokens by id

_BATCH_CHARACTERS = 250_000  # `tokenizers` keeps about 100 bytes for each token of a batch.
_TEXTS_PER_GROUP = 128
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}\n][\p{Pe}\p{Pf}\"']*\s*$")


class SpecialTokens(NamedTuple):
    """The ids around an example's text. `cls` is -1 for an encoder-decoder, which has none."""

    cls: int
    sep: int
    pad: int


class TextTokenizer:
    def __init__(self, backend: Tokenizer, config: Mapping[str, Any]):
        self.tokenizer = backend
        self.roles = _find_roles(backend, config)
        self.decodes = bool(config.get("decodes"))

    @staticmethod
    def make(backend: Tokenizer, config: Mapping[str, Any]) -> "TextTokenizer":
        if WORDS in config:
            return resolve(".word_tokens:WordTokenizer", __package__)(backend, config)
        return TextTokenizer(backend, config)

    @classmethod
    def open(cls, files: Mapping[str, Path]) -> "TextTokenizer":
        config = orjson.loads(files[CONFIG_JSON].read_bytes()) if CONFIG_JSON in files else {}
        return cls.make(_load_backend(files[TOKENIZER_JSON].read_bytes(), config), config)

    @classmethod
    def of(cls, part: Part, decodes: bool | None = None) -> "TextTokenizer":
        """If `decodes` says whether the network has a decoder, its special tokens are added."""
        files = tuple((name, part.files[name]) for name in FILES if name in part.files)
        return _open_cached(files, decodes)

    def write(self, folder: Path, fills_blanks: bool = False, **config: Any) -> None:
        """Writes files with which other tools, too, read a special token in a text as plain text.

        `tokenizers` matches whatever `tokenizer.json` lists as added, so only the config lists the
        special tokens. `transformers` matches all of them or none, and a model that `fills_blanks`
        needs its mask and its sentinels matched.
        """
        fields = orjson.loads(self.tokenizer.to_str())
        added = fields["added_tokens"]
        blanks = {self.id("mask"), *self.sentinels} if fills_blanks else set()

        def must_stay_listed(token: dict[str, Any]) -> bool:
            is_in_vocabulary = self.tokenizer.model.token_to_id(token["content"]) == token["id"]
            return not is_in_vocabulary or token["id"] in blanks or not token["special"]

        # A Unigram model would find the special tokens among its pieces anyway.
        if fields["model"]["type"] != "Unigram":
            fields["added_tokens"] = [token for token in added if must_stay_listed(token)]
        (folder / TOKENIZER_JSON).write_bytes(orjson.dumps(fields))

        added_by_id = {
            token["id"]: {key: value for key, value in token.items() if key != "id"}
            for token in added
        }
        matching = {"split_special_tokens": not fills_blanks, ADDED_TOKENS: added_by_id}
        write_json(folder / CONFIG_JSON, config | self.config | matching)

    def with_special_tokens(self, decodes: bool) -> "TextTokenizer":
        """Adds the special tokens that an encoder needs, or an encoder-decoder if it `decodes`.

        New tokens come last, so the ids of text stay as they are.
        """
        roles = ("pad", "sep") if decodes else ("pad", "cls", "sep", "mask")
        missing = [DEFAULT_TOKENS[role][0] for role in roles if role not in self.roles]
        if decodes and not self.sentinels:
            missing += [f"<extra_id_{number}>" for number in range(SENTINELS)]
        config = self.config | dict.fromkeys(BOS_EOS_KEYS) | {"decodes": decodes}
        if not missing:
            return self.make(self.tokenizer, config)

        backend = self._copy_backend()
        backend.add_special_tokens(
            [AddedToken(token, lstrip=True, special=True) for token in missing]
        )
        extended = self.make(backend, config)
        first = [] if decodes else [extended.id("cls")]
        sep = extended.id("sep")
        backend.post_processor = Template(first, middle=[sep], last=[sep]).processor(backend)
        return extended

    def for_language_model(self) -> "TextTokenizer":
        """The tokenizer of a language model: `start` comes before a text, and `sep` ends one."""
        eos = self.roles.get("eos") or self.roles.get("sep", END_OF_TEXT)
        tokenizer = self
        if eos != self.roles.get("sep"):
            backend = self._copy_backend()
            backend.add_special_tokens([eos])
            tokenizer = self.make(backend, self.config | {"sep_token": eos})
        return tokenizer.with_template(tokenizer.template(causal=True))

    def with_template(
        self, template: Template, pairs: bool = False, segments: bool = False
    ) -> "TextTokenizer":
        """The same tokenizer, with a post-processor that applies this template in other tools."""
        if template.is_applied_by(self.tokenizer, pairs=pairs, segments=segments):
            return self
        backend = self._copy_backend()
        backend.post_processor = template.processor(backend)
        return self.make(backend, self.config | {"decodes": self.decodes})

    def template(self, causal: bool) -> Template:
        """A causal template has a start token only if the backend adds any token to a text."""
        cls, sep, _ = self.frame
        if causal:
            first = [self.start] if self._adds_special_tokens else []
            return Template(first, middle=[sep], last=[])
        has_double_sep = self.tokenizer.num_special_tokens_to_add(is_pair=True) == 4
        first = [cls] if cls >= 0 else []
        middle = [sep, sep] if has_double_sep else [sep]
        return Template(first, middle, last=[sep])

    def __len__(self) -> int:
        return self.tokenizer.get_vocab_size()

    @property
    def config(self) -> dict[str, Any]:
        return {f"{role}_token": token for role, token in self.roles.items()}

    def id(self, role: str) -> int:
        """The id of the token with this role, or -1 if there is none."""
        id = self.tokenizer.token_to_id(self.roles[role]) if role in self.roles else None
        return -1 if id is None else id

    @property
    def start(self) -> int:
        """The id that a language model reads before a text: its BOS token, or else its EOS."""
        return self.id("bos" if "bos" in self.roles else "sep")

    @property
    def frame(self) -> SpecialTokens:
        cls = -1 if self.decodes else self.id("cls")
        return SpecialTokens(cls, self.id("sep"), self.id("pad"))

    @cached_property
    def sentinels(self) -> list[int]:
        ids = []
        for number in count():
            id = self.tokenizer.token_to_id(f"<extra_id_{number}>")
            if id is None:
                break
            ids.append(id)
        return ids

    @cached_property
    def special(self) -> np.ndarray:
        """For each id, whether it is a special token."""
        added = self.tokenizer.get_added_tokens_decoder()
        ids = [id for id, token in added.items() if token.special]
        ids += [self.id(role) for role in self.roles]
        return np.isin(np.arange(len(self)), ids + self.sentinels)

    @cached_property
    def wordlike(self) -> np.ndarray:
        """For each id, whether it has a letter or a digit, or is a fragment of a character."""
        flags = [any(c.isalnum() or c == "\ufffd" for c in text) for text in self._token_texts]
        return np.array(flags) & ~self.special

    @cached_property
    def ends_sentence(self) -> np.ndarray:
        return np.array([bool(_SENTENCE_END.search(text)) for text in self._token_texts])

    @cached_property
    def spaced(self) -> np.ndarray:
        """For each id, whether the token includes the space before it."""
        tokens = (self.tokenizer.id_to_token(id) or "" for id in range(len(self)))
        return np.array([token.startswith(("\u0120", "\u2581")) for token in tokens])

    def spell(self, ids: Sequence[int]) -> str:
        """Decodes ids as they read in the middle of a text, with the space before a word."""
        # A decoder drops the space at the start, so another token goes first.
        leading = max(0, self.id("sep"))
        prefix = self.tokenizer.decode([leading], skip_special_tokens=False)
        return self.tokenizer.decode([leading, *ids], skip_special_tokens=False)[len(prefix) :]

    def ids(self, text: str) -> list[int]:
        require_unicode(text)
        return self.text_encoder.encode(text, add_special_tokens=False).ids

    def ids_mid_text(self, text: str) -> list[int]:
        """Encodes text as if after a word, since some tokenizers add a token at a text's start."""
        prefix = self.ids("a")
        with_prefix = self.ids(f"a {text}")
        if with_prefix[: len(prefix)] == prefix:
            return with_prefix[len(prefix) :]
        return self.ids(f" {text}")

    def prompt(self, text: str) -> list[int]:
        """Puts `start` first where `transformers` would, and also where there is no text."""
        ids = self.template(causal=True).first + self.ids(text)
        return ids or [self.start]

    def encode(self, texts: Sequence[str]) -> tuple[Ragged, np.ndarray]:
        """Returns each text's ids, and the character span of every token as [token, 2]."""
        lengths = [np.zeros(0, np.int64)]
        ids = [np.zeros(0, np.uint32)]
        spans = [np.zeros(0, np.int64)]
        for batch in _batches(texts):
            # Passed as the words of one input, texts are still encoded separately, but they share
            # one Encoding, which is costly to make.
            starts = range(0, len(batch), _TEXTS_PER_GROUP)
            groups = [batch[start : start + _TEXTS_PER_GROUP] for start in starts]
            encodings = self.text_encoder.encode_batch(
                groups, is_pretokenized=True, add_special_tokens=False
            )
            for group, encoding in zip(groups, encodings, strict=True):
                text_of_token = np.array(encoding.word_ids, np.int64)
                lengths.append(np.bincount(text_of_token, minlength=len(group)))
                ids.append(np.array(encoding.ids, np.uint32))
                spans.append(np.fromiter(chain.from_iterable(encoding.offsets), np.int64))
        encoded = Ragged(offsets_of(np.concatenate(lengths)), np.concatenate(ids))
        return encoded, np.concatenate(spans).reshape(-1, 2)

    def tokens_to_keep(self, documents: Ragged) -> np.ndarray | None:
        """Which tokens to keep of documents that were encoded chunk by chunk. None keeps all."""
        return None

    def _copy_backend(self) -> Tokenizer:
        return Tokenizer.from_str(self.tokenizer.to_str())

    @cached_property
    def _adds_special_tokens(self) -> bool:
        return self.tokenizer.num_special_tokens_to_add(is_pair=False) > 0

    @cached_property
    def _token_texts(self) -> list[str]:
        singles = [[id] for id in range(len(self))]
        return self.tokenizer.decode_batch(singles, skip_special_tokens=False)

    @cached_property
    def text_encoder(self) -> Tokenizer:
        """A copy of the backend that encodes a special token in a text as plain text."""
        fields = orjson.loads(self.tokenizer.to_str())
        fields["post_processor"] = fields["truncation"] = fields["padding"] = None
        if fields["model"]["type"] == "Unigram":
            # Here special tokens are also pieces. A piece with a plain space never matches.
            pieces = fields["model"]["vocab"]
            disabled = set(np.flatnonzero(self.special[: len(pieces)]).tolist())
            for id in disabled:
                pieces[id][0] = f" {pieces[id][0]}"
            # Left in this list, they would get new ids and push the other added tokens up.
            fields["added_tokens"] = [
                token for token in fields["added_tokens"] if token["id"] not in disabled
            ]
        for token in fields["added_tokens"]:
            token["special"] = bool(self.special[token["id"]])
        encoder = Tokenizer.from_buffer(orjson.dumps(fields))
        encoder.encode_special_tokens = True
        return encoder


def content_of(token: str | dict[str, Any] | None) -> str | None:
    """A config names a token by its text, or by a record that has the text."""
    return token["content"] if isinstance(token, dict) else token


def require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise TextmillError(
            "The text is not valid Unicode. Check the terminal's encoding."
        ) from None


def _find_roles(backend: Tokenizer, config: Mapping[str, Any]) -> dict[str, str]:
    """For each role, the config's token or else a usual one, if the vocabulary has it."""
    roles = {}
    for role, defaults in DEFAULT_TOKENS.items():
        for token in (content_of(config.get(f"{role}_token")), *defaults):
            if token and backend.token_to_id(token) is not None:
                roles[role] = token
                break
    return roles


def _load_backend(tokenizer_json: bytes, config: Mapping[str, Any]) -> Tokenizer:
    """Restores the special tokens that only the config lists, as `write` leaves them."""
    backend = Tokenizer.from_buffer(tokenizer_json)
    added = backend.get_added_tokens_decoder()
    for id, token in config.get(ADDED_TOKENS, {}).items():
        is_unlisted = int(id) not in added and backend.token_to_id(token["content"]) == int(id)
        if is_unlisted and token.get("special"):
            backend.add_special_tokens([AddedToken(**token)])
    return backend


@lru_cache(2)
def _open_cached(files: tuple[tuple[str, File], ...], decodes: bool | None) -> TextTokenizer:
    tokenizer = TextTokenizer.open({name: file.local() for name, file in files})
    return tokenizer if decodes is None else tokenizer.with_special_tokens(decodes)


def _batches(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    char_offsets = offsets_of(np.fromiter(map(len, texts), np.int64))
    cuts = np.searchsorted(char_offsets, range(0, char_offsets[-1], _BATCH_CHARACTERS))
    edges = sorted({0, *cuts, len(texts)})
    return (texts[start:end] for start, end in pairwise(edges))

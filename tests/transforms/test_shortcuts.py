"""Our kernels give the ids and spans that `tokenizers` gives, or they are not used."""

import json
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import (
    AddedToken,
    BertWordPieceTokenizer,
    ByteLevelBPETokenizer,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
)

from helpers import AWKWARD, ragged, rows_of, sentences
from textmill.transforms.text.tokenizers.added_words import with_pieces
from textmill.transforms.text.tokenizers.shortcuts import encode_all, shortcut_for
from textmill.transforms.text.tokenizers.tokenizer import TextTokenizer

ADDED = ["Onion soup", "caf\u00e9", "a.*b", "   "]
PARTS = [*AWKWARD, *ADDED, *"bread Butter CAFE onion ONION soup ## ##er er q 42 , \x7f \0".split()]
texts = st.lists(st.lists(st.sampled_from([*PARTS, "a" * 60]), max_size=8).map("".join), max_size=5)


def learned(untrained):
    corpus = [*sentences(40), "Butter 42, it'll aaaaaaaa", "Crème – Σοφός ß İ 日本 한국어"]
    untrained.train_from_iterator(corpus, 400, min_frequency=1, show_progress=False)
    return Tokenizer.from_str(untrained.to_str())


def with_added(backend, **options):
    backend.add_tokens([AddedToken(token, **options) for token in ADDED])
    return backend


def with_two_ways_to_a_token():
    vocabulary = [*pre_tokenizers.ByteLevel.alphabet(), "aa", "ab", "aab", "aaba"]
    merges = [("a", "b"), ("a", "a"), ("aab", "a"), ("aa", "b"), ("a", "ab")]
    backend = Tokenizer(models.BPE({token: n for n, token in enumerate(vocabulary)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return backend


def without_a_byte():
    vocabulary = [byte for byte in pre_tokenizers.ByteLevel.alphabet() if byte != "\u00c3"]
    backend = Tokenizer(models.BPE({token: n for n, token in enumerate(vocabulary)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return backend


def with_added_words():
    tokenizer = TextTokenizer(learned(ByteLevelBPETokenizer()), {})
    return with_pieces(tokenizer, ["soup", "Ġsoup", "ONION"]).tokenizer


BACKENDS = {
    "uncased": lambda: learned(BertWordPieceTokenizer()),
    "cased": lambda: learned(BertWordPieceTokenizer(lowercase=False, clean_text=False)),
    "wordpiece with added": lambda: with_added(learned(BertWordPieceTokenizer())),
    "bpe": lambda: learned(ByteLevelBPETokenizer()),
    "nfc": lambda: learned(ByteLevelBPETokenizer(unicode_normalizer="nfc")),
    "bpe with added": lambda: with_added(learned(ByteLevelBPETokenizer()), lstrip=True),
    "two ways": with_two_ways_to_a_token,
    "without a byte": without_a_byte,
    "added words": with_added_words,
}


@cache
def tokenizer_of(name):
    return TextTokenizer(BACKENDS[name](), {})


@pytest.mark.parametrize("name", BACKENDS)
@settings(max_examples=100, deadline=None)
@given(texts)
def test_ids_and_spans_are_those_of_tokenizers(name, texts):
    tokenizer = tokenizer_of(name)

    ids, spans = encode_all(tokenizer, ragged(texts))

    expected = [tokenizer.text_encoder.encode(text, add_special_tokens=False) for text in texts]
    assert shortcut_for(tokenizer)
    assert rows_of(ids) == [each.ids for each in expected]
    assert spans.tolist() == [list(span) for each in expected for span in each.offsets]


@pytest.mark.parametrize("name", ["bpe", "two ways"])
@settings(max_examples=100, deadline=None)
@given(texts)
def test_plain_byte_level_bpe_needs_no_library_for_any_text(name, texts):
    tokenizer = tokenizer_of(name)
    encoder = shortcut_for(tokenizer).for_any_text

    ids = encoder.encode(ragged(texts))

    expected = [tokenizer.text_encoder.encode(text, add_special_tokens=False) for text in texts]
    assert rows_of(ids) == [each.ids for each in expected]
    spans = encoder.spans(ragged(texts), ids)
    assert spans.tolist() == [list(span) for each in expected for span in each.offsets]


@pytest.mark.parametrize("name", ["uncased", "cased"])
def test_wordpiece_treats_each_character_as_tokenizers_does(name):
    tokenizer = tokenizer_of(name)
    points = [*range(0x3400), *range(0xFA00, 0x10000), *range(0x10000, 0x110000, 997)]
    texts = [f"{chr(point)}a{chr(point) * 2}" for point in points]

    ids, spans = encode_all(tokenizer, ragged(texts))

    expected_ids, expected_spans = tokenizer.encode(texts)
    assert rows_of(ids) == rows_of(expected_ids)
    assert spans.tolist() == expected_spans.tolist()


@pytest.mark.parametrize("text", ["Crème", "1990–1995", "Σοφός", "Москва", "日本語", "😀"])
def test_wordpiece_needs_no_library_for_most_scripts(text):
    odd_bytes = shortcut_for(tokenizer_of("uncased")).odd_bytes

    assert not odd_bytes(ragged([text]).values).any()


@pytest.mark.parametrize("name", ["uncased", "cased"])
@settings(max_examples=100, deadline=None)
@given(texts)
def test_plain_wordpiece_gives_the_same_ids_on_either_side_of_a_space(name, texts):
    tokenizer = tokenizer_of(name)

    apart, _ = encode_all(tokenizer, ragged([f" {text}" for text in texts]))

    assert shortcut_for(tokenizer).drops_spaces
    assert apart.values.tolist() == tokenizer.ids(" ".join(texts))


@pytest.mark.parametrize("name", ["wordpiece with added", "bpe", "nfc"])
def test_other_tokenizers_may_read_a_space(name):
    assert not shortcut_for(tokenizer_of(name)).drops_spaces


@pytest.mark.parametrize("name", ["uncased", "nfc", "bpe with added", "without a byte"])
def test_other_tokenizers_leave_some_text_to_the_library(name):
    assert shortcut_for(tokenizer_of(name)).for_any_text is None


@pytest.mark.parametrize(
    ("name", "section", "changes"),
    [
        ("bpe", "pre_tokenizer", {"add_prefix_space": True}),
        ("bpe", "pre_tokenizer", {"use_regex": False}),
        ("bpe", "model", {"ignore_merges": True}),
        ("bpe", "model", {"end_of_word_suffix": "</w>"}),
        ("nfc", "normalizer", json.loads(normalizers.Lowercase().__getstate__())),
        ("uncased", "normalizer", {"type": "NFC"}),
        ("uncased", "pre_tokenizer", {"type": "Whitespace"}),
    ],
)
def test_a_tokenizer_that_works_otherwise_has_no_shortcut(name, section, changes):
    fields = json.loads(tokenizer_of(name).tokenizer.to_str())
    fields[section] |= changes

    assert not shortcut_for(TextTokenizer(Tokenizer.from_str(json.dumps(fields)), {}))

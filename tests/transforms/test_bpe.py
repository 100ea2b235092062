import gzip
import json
from collections import Counter
from itertools import islice, pairwise, product
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import ByteLevel

from helpers import AWKWARD, awkward_texts, build, manifest, ragged, rows, rows_of, sentences
from textmill.transforms.text.kernels.arrays import Ragged
from textmill.transforms.text.kernels.id_rows import expand
from textmill.transforms.text.tokenizers import bpe_encoding
from textmill.transforms.text.tokenizers.bpe import FIRST_BYTE, FIRST_MERGE, Vocabulary
from textmill.transforms.text.tokenizers.bpe_training import learn_merges
from textmill.transforms.text.tokenizers.pretokenizer import cut_pieces
from textmill.transforms.text.words.chunks import cut_chunks


def merges_by_definition(counts, max_merges):
    words = {tuple(bytes([b]) for b in word.encode()): n for word, n in counts.items()}
    merges = []
    while len(merges) < max_merges:
        pairs = Counter()
        for word, n in words.items():
            for pair in pairwise(word):
                pairs[pair] += n
        if not pairs:
            break
        merges.append(best := min(pairs, key=lambda pair: (-pairs[pair], pair)))
        words = {merged(word, best): n for word, n in words.items()}
    return merges


def merged(word, pair):
    out = []
    for token in word:
        if out and (out[-1], token) == pair:
            out[-1] += token
        else:
            out.append(token)
    return tuple(out)


def learn(counts, max_merges):
    merges = learn_merges(
        ragged(list(counts)), np.array(list(counts.values()), np.int64), max_merges
    )
    return Vocabulary.from_merges(merges)


def merges_of(vocabulary):
    return [tuple(vocabulary.tokens[id] for id in pair) for pair in vocabulary.halves[FIRST_MERGE:]]


def reference(text):
    tokenizer = Tokenizer.from_str(text)
    tokenizer.encode_special_tokens = True
    return lambda texts: [e.ids for e in tokenizer.encode_batch(texts, add_special_tokens=False)]


def reference_of(recipe):
    with open(manifest(recipe, "tokenizer").parts[0].files["tokenizer.json"].path, "rb") as file:  # noqa: PTH123
        return reference(file.read().decode())


def pieces_by_tokenizers(text):
    return [text[a:b] for _, (a, b) in ByteLevel(add_prefix_space=False).pre_tokenize_str(text)]


def test_the_worked_example():
    vocabulary = learn({"low_": 5, "lower_": 2, "newest_": 6, "widest_": 3}, 5)

    assert vocabulary.tokens[FIRST_MERGE:] == [b"es", b"est", b"est_", b"lo", b"low"]


@settings(max_examples=40)
@given(
    counts=st.dictionaries(
        st.text("aab é", min_size=1, max_size=12),
        st.sampled_from([1, 2, 3, 17, 300, 3_000_000_000]),
        min_size=1,
    ),
    max_merges=st.integers(0, 40),
)
def test_merges_match_their_definition(counts, max_merges):
    assert merges_of(learn(counts, max_merges)) == merges_by_definition(counts, max_merges)


@settings(max_examples=40)
@given(awkward_texts)
def test_pieces_are_those_of_tokenizers(texts):
    pieces, offsets = cut_pieces(ragged(texts))
    pieces = pieces.as_strings().to_pylist()

    assert [pieces[a:b] for a, b in pairwise(offsets)] == [pieces_by_tokenizers(t) for t in texts]


@pytest.fixture(scope="module")
def awkward_vocabulary():
    vocabulary = learn(dict.fromkeys(map("".join, product(AWKWARD, repeat=2)), 1), 600)
    return vocabulary, reference(vocabulary.to_json())


@settings(max_examples=40)
@given(texts=awkward_texts)
def test_encoding_by_chunks_gives_the_ids_of_tokenizers(awkward_vocabulary, texts):
    vocabulary, encode = awkward_vocabulary
    dictionary, documents = cut_chunks(ragged(texts))

    ids = rows_of(expand(documents, vocabulary.encoder().encode(Ragged.of(dictionary))))

    assert ids == encode(texts)
    assert [vocabulary.decode(row) for row in ids] == texts
    assert all(id >= FIRST_BYTE for row in ids for id in row)


@pytest.mark.parametrize("remembered_bytes", [0, 40, 10**6])
@settings(max_examples=20)
@given(batches=st.lists(awkward_texts, max_size=4))
def test_ids_do_not_depend_on_what_was_encoded_before(
    awkward_vocabulary, remembered_bytes, batches
):
    vocabulary, encode = awkward_vocabulary
    encoder = vocabulary.encoder()

    with patch.object(bpe_encoding, "MAX_REMEMBERED_BYTES", remembered_bytes):
        ids = [rows_of(encoder.encode(ragged(texts))) for texts in batches]

    assert ids == list(map(encode, batches))


def test_the_stage_learns_from_the_training_text_alone(corpus_of):
    recipe = corpus_of([*sentences(40), "It's 1984,  they'll\n\nsay."], tokenizer={"size": 330})
    build(recipe, "corpus.validation=0.3", stage="tokenizer")

    training = [row["text"] for row in rows(recipe, "documents") if row["split"] == "train"]
    pieces = Counter(piece for text in training for piece in pieces_by_tokenizers(text))
    vocabulary = Vocabulary.of(manifest(recipe, "tokenizer").parts[0].table("tokens"))
    assert merges_of(vocabulary) == merges_by_definition(pieces, 330 - FIRST_MERGE)


@pytest.mark.slow
def test_a_piece_of_megabytes_is_learned_from_and_encoded(corpus_of):
    text = "".join(np.random.default_rng(0).choice(list("acgt"), 2_000_000))
    recipe = corpus_of([text], tokenizer={"size": 400})
    build(recipe, stage="shards")

    assert [row["tokens"] for row in rows(recipe, "shards")] == reference_of(recipe)([text])


@pytest.mark.slow
def test_ids_beyond_16_bits_survive_storage(corpus_of):
    words = ["".join(letters) for letters in product("abcdefghijklmnopq", repeat=4)]
    texts = [" ".join(words[start::50]) for start in range(50)]
    recipe = corpus_of(texts, tokenizer={"size": 72_000})
    build(recipe, stage="shards")

    ids = [row["tokens"] for row in rows(recipe, "shards")]
    assert max(map(max, ids)) > 70_000
    assert ids == reference_of(recipe)(texts)


def test_word_starts_follow_the_word_splitter(corpus_of):
    recipe = corpus_of(["né (ab), कि😀"], tokenizer={"size": FIRST_MERGE})
    build(recipe, stage="shards")

    [row] = rows(recipe, "shards")
    text, starts = row["text"].encode(), [*np.flatnonzero(row["word_starts"]), None]
    assert [text[a:b].decode() for a, b in pairwise(starts)] == [
        "né",
        " (",
        "ab",
        "),",
        " कि",
        "😀",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("path", ["corpus/enwiki/part-03.jsonl.gz", "zh/zhwiki.jsonl.gz"])
def test_real_text_gets_the_ids_of_tokenizers(corpus_of, data, path):
    with gzip.open(data / path) as file:
        texts = [json.loads(line)["text"] for line in islice(file, 150)]
    recipe = corpus_of(texts, tokenizer={"size": 8000})
    build(recipe, stage="shards")

    assert [row["tokens"] for row in rows(recipe, "shards")] == reference_of(recipe)(texts)


@pytest.mark.slow
def test_a_sample_of_the_pieces_gives_nearly_as_good_a_vocabulary(corpus_of):
    draw = np.random.default_rng(0)
    syllables = ["".join(letters) for letters in product("bdgklmnst", "aeiou")]
    weights = 1 / np.arange(1, 46)
    words = ["".join(draw.choice(syllables, 4, p=weights / weights.sum())) for _ in range(5000)]
    texts = [" ".join(words[rank % 5000] for rank in draw.zipf(1.1, 100)) for _ in range(300)]
    recipe, tokens = corpus_of(texts, tokenizer={"size": 400}), []

    for sample, is_sampled in ((100_000, False), (8000, True)):
        build(recipe, f"tokenizer.sample={sample}", stage="shards")
        assert ("sample" in "".join(manifest(recipe, "tokenizer").notes)) == is_sampled
        tokens.append(manifest(recipe, "shards").counters["tokens"])

    assert tokens[1] == pytest.approx(tokens[0], rel=0.03)

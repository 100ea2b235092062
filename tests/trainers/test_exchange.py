import gzip

import numpy as np
import pytest
from gensim.models import FastText, KeyedVectors
from gensim.models.fasttext import ft_ngram_hashes, load_facebook_vectors, save_facebook_model
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from helpers import TOPICS, build, sentences, small_recipe
from textmill.schemas import TextmillError
from textmill.trainers import load
from textmill.trainers.vectors.formats.import_export import export
from textmill.trainers.vectors.model import WordVectors
from textmill.trainers.vectors.word2vec.subwords import NgramHasher

WORDS = ["bread", "breadcrumb", "buttér", "anchor日本"]
words = st.text("abé日😀<1.", min_size=1, max_size=6)


@pytest.fixture(scope="module")
def subwords(tmp_path_factory):
    model = {"method": "fasttext", "dim": 10, "buckets": 5000, "sample": 0, "epochs": 3}
    recipe = small_recipe(tmp_path_factory.mktemp("fasttext")) | {"models": {"m": model}}
    return load(build(recipe).models["m"])


@given(words, st.integers(1, 4), st.integers(0, 3))
def test_ngrams_go_to_fasttexts_buckets(word, shortest, more):
    ours = NgramHasher(shortest, shortest + more, 2_000_000).buckets_of([word]).values

    assert sorted(ours) == sorted(ft_ngram_hashes(word, shortest, shortest + more, 2_000_000))


def test_where_has_five_trigrams():
    assert len(NgramHasher(3, 3, 100).buckets_of(["where"]).values) == 5


@pytest.mark.parametrize("tool", ["gensim", "fasttext", "textmill"])
def test_the_bin_gives_our_vectors_of_seen_and_unseen_words(subwords, tmp_path, tool):
    export(subwords, "fasttext", path := tmp_path / "m.bin")

    opener = {"gensim": load_facebook_vectors, "textmill": load}.get(tool)
    theirs = (opener or pytest.importorskip("fasttext").load_model)(str(path))

    for word in WORDS:
        assert theirs[word] == pytest.approx(subwords[word], abs=1e-5)


def test_an_unseen_word_is_near_the_word_that_it_contains(subwords):
    assert "anchors" not in subwords
    assert subwords.neighbors("anchors", 1)[0][0] in TOPICS["harbour"]


def test_another_tools_bin_is_read(tmp_path):
    theirs = FastText(
        [text.split() for text in sentences(50)], vector_size=6, bucket=900, workers=1
    )
    save_facebook_model(theirs, str(tmp_path / "m.bin"))

    for word in WORDS:
        assert load(tmp_path / "m.bin")[word] == pytest.approx(theirs.wv[word], abs=1e-5)


@given(
    st.lists(words.map("w{}".format), min_size=3, max_size=3, unique=True),
    arrays("f4", (3, 4), elements=st.floats(-9, 9, width=32)),
    st.sampled_from(["word2vec", "word2vec-binary", "glove"]),
)
def test_gensim_and_we_read_what_is_exported(tmp_path_factory, listed, vectors, format):
    export(
        WordVectors(listed, vectors, False), format, path := tmp_path_factory.getbasetemp() / "v"
    )

    ours = load(path)
    theirs = KeyedVectors.load_word2vec_format(
        path, binary="binary" in format, no_header=format == "glove"
    )

    assert ours.words == theirs.index_to_key == listed
    assert ours.vectors.tolist() == theirs.vectors.tolist() == vectors.tolist()


def test_tensorboard_finds_the_projectors_files(subwords, tmp_path):
    from google.protobuf import text_format
    from tensorboard.plugins.projector import ProjectorConfig

    export(subwords, "projector", tmp_path)

    (about,) = text_format.Parse(
        (tmp_path / "projector_config.pbtxt").read_text(), ProjectorConfig()
    ).embeddings
    assert (tmp_path / about.metadata_path).read_text().split() == subwords.words
    assert (
        np.loadtxt(tmp_path / about.tensor_path, "f4", delimiter="\t") == subwords.vectors
    ).all()


@pytest.mark.parametrize(
    "content",
    [
        b"2 2\r\nCat 1 2 \r\n. . . 3 4e-1 \r\n",
        "\ufeffCat\t1\t2\n\n. . .\t3\t.4".encode(),
        gzip.compress(b"Cat 1.0 2.0\n. . . 3 0.4\n", mtime=0),
    ],
)
def test_text_as_other_tools_write_it(tmp_path, content):
    (tmp_path / "v").write_bytes(content)

    ours = load(tmp_path / "v")

    assert list(ours) == ["Cat", ". . ."]
    assert ours.vectors == pytest.approx(np.array([[1, 2], [3, 0.4]]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no vectors"),
        (b"3 2\na 1 2\n", "has 1 words, and its header says 3"),
        (b"a 1 2\nb 1\n", "line 2: expected a word and 2 numbers"),
        (b"a 1.0 2.0\nb 1.0 2.0 3.0\n", "line 2: expected"),
        (b"a 1 nan\n", "line 1: expected"),
        (b"1 1\na \0\0\xc0\x7f\n", "'a' is NaN"),
        (b"Some prose here\n", "line 1: expected"),
        (b"2 2\na \0\0\0\0\0\0\0\0\nb \0", "has 1 words"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", "cut off"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, content, message):
    (tmp_path / "v").write_bytes(content)
    with pytest.raises(TextmillError, match=message):
        load(tmp_path / "v")


def test_only_fasttext_has_a_bin(built, tmp_path):
    with pytest.raises(TextmillError, match="Only a fasttext model"):
        export(load(built[1].models["vectors"]), "fasttext", tmp_path / "m.bin")
    assert list(tmp_path.iterdir()) == []


ODD_WORDS = ["", "\u00a0", "a\u2003b", "\u2028", "b\x85", "b\t", "b\r", "7", "2.5", "b"]


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("row", [0, 1, 3])
@pytest.mark.parametrize("odd", [*map(str.encode, ODD_WORDS), "語".encode()[:2]])
def test_an_odd_word_leaves_a_file_as_gensim_reads_it(tmp_path, odd, row, binary):
    listed = [word.encode() for word in ("b", "café", "日本")]
    listed.insert(row, odd)
    vectors = np.random.default_rng(0).normal(size=(4, 5)).astype("<f4")
    rows = (v.tobytes() if binary else " ".join(map(str, v)).encode() for v in vectors)
    lines = (b"%s %s\n" % pair for pair in zip(listed, rows, strict=True))
    (path := tmp_path / "v").write_bytes(b"4 5\n" + b"".join(lines))

    ours = load(path)
    theirs = KeyedVectors.load_word2vec_format(path, binary=binary, unicode_errors="replace")

    assert ours.words == [word for word in theirs.index_to_key if word]
    assert ours.vectors.tolist() == theirs[ours.words].tolist()


@pytest.mark.parametrize(
    ("content", "last"),
    [
        (b"1 2\na 1 2\n<unk> 3 4\n", "<unk>"),
        (
            b"1 2\na %s<unk> %s" % (np.float32([1, 2]).tobytes(), np.float32([3, 4]).tobytes()),
            "<unk>",
        ),
        (b"route 66 0 0\n 0 0\na 1 2\nb 3 4\n", "b"),
        ("2 2\nle café 1 2\nb 3 4\n".encode(), "b"),
    ],
)
def test_odd_first_and_last_rows(tmp_path, content, last):
    (tmp_path / "v").write_bytes(content)

    ours = load(tmp_path / "v")

    assert (ours.words[-1], ours.vectors[-2:].tolist()) == (last, [[1, 2], [3, 4]])


def test_a_space_in_a_binary_files_word_gives_no_wrong_vector(tmp_path):
    row = np.float32([0.1, 0.2, 0.3]).tobytes()
    (tmp_path / "v").write_bytes(b"2 3\na %snew york %s" % (row, row))

    with pytest.raises(TextmillError, match="word 2, 'new', has no vector"):
        load(tmp_path / "v")

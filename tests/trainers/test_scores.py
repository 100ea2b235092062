import numpy as np
import pytest
from gensim.models import KeyedVectors

from textmill.schemas import TextmillError
from textmill.trainers.vectors import scores
from textmill.trainers.vectors.model import WordVectors
from textmill.trainers.vectors.score_files import read_analogies, read_pairs


@pytest.fixture(scope="module")
def models():
    """Random vectors, with some words in two cases."""
    words = [f"w{n}" for n in range(12)] + [f"W{n}" for n in range(5)] + ["late"]
    vectors = np.random.default_rng(0).normal(size=(len(words), 4)).astype(np.float32)
    theirs = KeyedVectors(4)
    theirs.add_vectors(words, vectors)
    return WordVectors(words, vectors, lowercase=False), theirs


def draw(count, size):
    random, words = np.random.default_rng(1), [*(f"w{n}" for n in range(12)), "late", "unknown"]
    return [random.choice(words, size, replace=False) for _ in range(count)]


def test_similarity_is_gensims(models, tmp_path):
    path = tmp_path / "pairs.tsv"
    pairs = {tuple(sorted(pair)) for pair in draw(60, 2)}
    path.write_text(
        "".join(f"{a.upper()}\t{b}\t{n % 7}\n" for n, (a, b) in enumerate(sorted(pairs)))
    )
    _, spearman, unknown = models[1].evaluate_word_pairs(path)

    ours = scores.similarity(models[0], read_pairs(str(path)))

    assert ours["spearman"] == pytest.approx(spearman.statistic)
    assert ours["coverage"] == pytest.approx(1 - unknown / 100)


def test_analogies_are_gensims(models, tmp_path, monkeypatch):
    monkeypatch.setattr(scores, "ANALOGY_WORDS", 17)
    path = tmp_path / "questions.txt"
    path.write_text(": section\n" + "".join(" ".join(four) + "\n" for four in draw(1500, 4)))
    accuracy, [_, total] = models[1].evaluate_word_analogies(path, restrict_vocab=17)

    ours = scores.analogies(models[0], read_analogies(str(path)))

    assert ours["accuracy"] == pytest.approx(accuracy, abs=0.002)
    assert ours["coverage"] == (len(total["correct"]) + len(total["incorrect"])) / 1500


def test_no_coverage_gives_no_score(models):
    assert scores.similarity(models[0], [("x", "y", 1)])["spearman"] is None
    assert scores.analogies(models[0], [list("abcd")])["accuracy"] is None


@pytest.mark.parametrize(
    "text",
    [
        "# a comment\nsun\tmoon\t7.5\r\n\r\ncat\tdog\t3",
        "id,w1,w2,score\n1,sun,moon,7.5\n2,cat,dog,3\n",
        "sun moon 7.5\ncat dog 3\n",
        "Ratings\nword1;word2;score\nsun;moon;7,5\n;;\ncat;dog;3\n",
        ",word1,word2,similarity\n0,sun-n,moon-n,7.5\n1,cat-n,dog-n,3\n",
        "word1\tword2\tPOS\tSimLex\tother\nsun\tmoon\tN\t7.5\t1\ncat\tdog\tN\t3\t2\n",
    ],
)
def test_pairs_are_read_in_their_usual_forms(tmp_path, text):
    (tmp_path / "pairs").write_text(text, "utf-8-sig")

    assert read_pairs(str(tmp_path / "pairs")) == [("sun", "moon", 7.5), ("cat", "dog", 3)]


@pytest.mark.parametrize(
    ("read", "text"), [(read_pairs, "a b 1\na b c"), (read_analogies, ": s\na b c")]
)
def test_a_broken_line_is_named(tmp_path, read, text):
    (tmp_path / "set").write_text(text)
    with pytest.raises(TextmillError, match="set, line 2"):
        read(str(tmp_path / "set"))


def test_the_public_sets_are_read_whole(data):
    sizes = {"wordsim353.tsv": 353, "simlex999.txt": 999, "men.csv": 3000, "rw.csv": 2034}
    folder = data / "eval/words"

    assert {name: len(read_pairs(str(folder / name))) for name in sizes} == sizes
    assert len(read_analogies(str(folder / "questions-words.txt"))) == 19_544


@pytest.mark.parametrize(
    "content",
    [
        "Word 1,Word 2,Human (mean),1,2\ndog,cat,7.5,7,8\nnew york,city,2,2,2\nsun,moon,3,3,3",
        "i\tdog\tcat\t7.5\nS\tnew york\tcity\t2\nS\tsun\tmoon\t3",
        "dog\tcat\tN\t7.5\nnew york\tcity\tN\t2\nsun\tmoon\tN\t3",
        "dog cat 7,5\nnew_york city 2,0\nsun moon 3,0",
    ],
)
def test_the_words_and_the_rating_are_found_among_other_columns(tmp_path, content):
    (tmp_path / "pairs").write_text(content)

    ours = read_pairs(str(tmp_path / "pairs"))

    assert ours == [("dog", "cat", 7.5), ("new_york", "city", 2), ("sun", "moon", 3)]

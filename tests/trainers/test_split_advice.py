import random
import re

import pytest
import yaml

from helpers import ONE_THREAD, build, ragged, sentences, write_jsonl
from textmill.schemas.errors import TextmillError
from textmill.trainers import load
from textmill.trainers.vectors.split_advice import split_advice
from textmill.transforms.text.words.orthography import Orthography
from textmill.transforms.text.words.splitter import Splitter, split_words


def advised_keys(message):
    return yaml.safe_load(re.search("`(words: .*)`", message)[1])


def test_following_the_advice_gives_the_word_a_vector(tmp_path):
    texts = [f"{text} (IL-2), 5-HT1A." for text in sentences(40)]
    recipe = ONE_THREAD | {
        "workspace": str(tmp_path / "workspace"),
        "corpus": {"sources": [str(write_jsonl(tmp_path / "corpus.jsonl", texts))]},
        "models": {"m": {"method": "glove", "dim": 4, "epochs": 1}},
    }
    vectors = load(build(recipe).models["m"])
    with pytest.raises(TextmillError, match="reads 'IL-2' as 'IL 2'") as error:
        vectors["IL-2"]
    with pytest.raises(TextmillError, match="reads '5-HT1A' as '5 HT1A'"):
        vectors.analogy("bread", "butter", "5-HT1A")
    with pytest.raises(TextmillError, match=r"words\.$"):
        vectors.neighbors("zzz qqq")

    vectors = load(build(recipe | advised_keys(str(error.value))).models["m"])

    assert "IL-2" in vectors and "5-HT1A" in vectors


@pytest.mark.parametrize("split", ["unicode", "[a-z]+"])
def test_advice_is_given_for_just_the_words_that_are_cut_and_keeps_them_whole(split):
    def words_of(text, split):
        return split_words(ragged([text]), Splitter(split), lowercase=False)[0].to_pylist()

    draw = random.Random(0)
    words = ["".join(draw.choices("abé2-+.'_]^\\/#", k=draw.randint(1, 6))) for _ in range(60)]
    for word in ["C++", ".NET", "Crohn's", "TNF-α", "plain", *words]:
        advice = split_advice(word, split, Orthography.UNICODE)

        assert bool(advice) == (words_of(word, split) != [word])
        if advice:
            assert word in words_of(f"a {word} b", advised_keys(advice)["words"]["split"])

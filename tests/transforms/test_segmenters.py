import gzip
import sys
from collections import Counter
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import build, manifest, ragged, rows, tokens_of
from textmill.schemas import TextmillError
from textmill.transforms.text.tokenizers.bpe import Vocabulary
from textmill.transforms.text.words.splitter import Splitter, split_words


def words(*texts, **options):
    return split_words(ragged(texts), Splitter(**options), lowercase=True)[0].to_pylist()


@pytest.mark.parametrize(
    "expected",
    [
        "我们 喜欢 学习 历史",
        "我們 喜歡 學習 歷史",
        "我们 用 python 学习 历史",
        "私 は 東京 で 歴史 を 学ぶ",
    ],
)
def test_the_language_is_told_by_its_script(expected):
    assert words(expected.replace(" ", "") + "。") == expected.split()


def test_one_partition_may_hold_both_languages():
    assert (
        words("私は歴史を学ぶ", "我们喜欢学习历史")
        == "私 は 歴史 を 学ぶ 我们 喜欢 学习 历史".split()
    )


@pytest.mark.parametrize("segmenter", ["chinese", "japanese"])
@settings(max_examples=40)
@given(text=st.text("我们学习東京はをーカナ々𠮷a1\u3099\u200d。 \n", max_size=30))
def test_segmenting_only_divides_words(segmenter, text):
    found = words(text, segmenter=segmenter, dictionary=("们学", "東京は"))

    assert "".join(found) == "".join(words(text, segmenter="none"))
    assert all(found)


@pytest.mark.slow
def test_a_run_of_any_length_is_segmented():
    assert len(words("東京の歴史" * 10_000)) > 29_000


@pytest.mark.slow
def test_the_dictionary_and_the_stop_list_reach_words_and_masks(corpus_of, tmp_path):
    (tmp_path / "terms.txt").write_bytes("\ufeff云端磨坊 100 n\n".encode("gb18030"))
    (tmp_path / "stop.txt").write_text("的\n", "utf-8")
    options = {"dictionary": str(tmp_path / "terms.txt"), "stop_words": str(tmp_path / "stop.txt")}
    recipe = corpus_of(["我们喜欢云端磨坊的历史"], words=options, tokenizer={"size": 260})
    for stage in ("words", "shards"):
        build(recipe, stage=stage)

    assert {row["word"] for row in rows(recipe, "words")} == {"我们", "喜欢", "云端磨坊", "历史"}
    (row,) = rows(recipe, "shards")
    starts = [at for at, starts in enumerate(row["word_starts"]) if starts]
    decode = Vocabulary.of(manifest(recipe, "tokenizer").parts[0].table("tokens")).decode
    units = [decode(row["tokens"][a:b]) for a, b in pairwise([*starts, None])]
    assert units == ["我们", "喜欢", "云端磨坊", "的", "历史"]


def test_the_extra_is_named_only_when_it_is_needed(monkeypatch):
    monkeypatch.setitem(sys.modules, "rjieba", None)

    assert words("a long English text " * 20 + "北京大学")[-1] == "北京大学"
    with pytest.raises(TextmillError, match=r"extra `chinese`.*words\.segmenter"):
        words("我们喜欢学习历史")


@pytest.mark.slow
def test_chinese_words_mostly_agree_with_a_treebanks(data):
    def spans(sentence):
        return set(pairwise(accumulate(map(len, sentence), initial=0)))

    common = total = 0
    with gzip.open(data / "zh/zh_gsdsimp-ud-dev.conllu.gz", "rt", encoding="utf-8") as file:
        for block in file.read().strip().split("\n\n"):
            forms = [line.split("\t")[1] for line in block.split("\n") if line[0] != "#"]
            gold = spans(words(*forms, segmenter="none"))
            found = spans(words("".join(forms), segmenter="chinese"))
            common, total = common + len(gold & found), total + len(gold) + len(found)

    assert 2 * common / total > 0.7  # single characters score 0.3


@pytest.mark.slow
def test_words_of_other_scripts_stay_whole_within_chinese(corpus_of):
    recipe = corpus_of(["印地语हिन्दी是一种语言。我们在café喝咖啡，Москва是首都"])
    build(recipe, stage="words")

    assert {"हिन्दी", "café", "москва", "语言"} <= {row["word"] for row in rows(recipe, "words")}


CHINESE, JAPANESE = "我们喜欢学习历史。 历史博物馆的历史", "私は歴史を学ぶ。 历史博物馆的历史"
QUOTING = "She wrote a long book on the past of a museum, called 历史博物馆的历史"


def test_a_texts_words_do_not_depend_on_the_texts_beside_it():
    texts = [CHINESE, "a long English text " * 200, JAPANESE, QUOTING, "歴史"]

    assert words(*texts) == [word for text in texts for word in words(text)]
    assert words(QUOTING)[-1] == "历史博物馆的历史"
    assert words(CHINESE)[-1] == "历史"


@pytest.mark.slow
def test_each_stage_divides_a_document_as_a_query_would_be(corpus_of):
    texts = [" ".join(f"word{n}" for n in range(900)), CHINESE, QUOTING, JAPANESE]
    recipe = corpus_of(texts, words={"min_count": 1}, models={"m": {"method": "ngram"}})
    for stage in ("lines", "shards"):
        build(recipe, stage=stage)

    expected = [words(text) for text in texts]
    counts = Counter(word for text in expected for word in text)
    assert {row["word"]: row["count"] for row in rows(recipe, "words")} == counts
    assert manifest(recipe, "lines").counters["words"] == counts.total()
    spell = tokens_of(recipe).spell
    assert [spell(row["tokens"]).split() for row in rows(recipe, "shards")] == expected


@pytest.mark.slow
def test_english_that_quotes_names_needs_no_extra(corpus_of, monkeypatch):
    for module in ("rjieba", "sudachipy"):
        monkeypatch.setitem(sys.modules, module, None)
    texts = [
        QUOTING,
        "Beijing (北京)",
        "I love 北京大学",
        "Pokémon (ポケットモンスター, Poketto Monsutā)",
    ]
    recipe = corpus_of(texts)
    build(recipe, stage="words")

    assert {"北京", "北京大学", "ポケットモンスター"} <= {
        row["word"] for row in rows(recipe, "words")
    }

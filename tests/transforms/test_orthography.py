"""Words, the linker's atoms and a tagger's words agree on edges, optional characters and case."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from helpers import awkward_text, build, manifest, ragged, rows, tokens_of
from textmill.schemas import Recipe
from textmill.trainers.vectors import scores
from textmill.trainers.vectors.model import WordVectors
from textmill.transforms.text.labelled.words import find_words as tagger_spans
from textmill.transforms.text.linking.words.atoms import Atoms
from textmill.transforms.text.tokenizers.word_tokens import WordTokenizer, word_tokenizer
from textmill.transforms.text.words.orthography import Orthography
from textmill.transforms.text.words.splitter import Splitter, split_words

INVISIBLE = "\u00ad\u2060\ufeff\u200e\u200f\u202a\u2066\u200c\u200d\u034f\ufe0f\U000e0100"
PLAIN = "Donaudampfer naïve Москва λόγος हिन्दी தமிழ் مكتبة ירושלים 대한민국".split()
# As written, and as a vocabulary has it.
SPELLINGS = [
    ("مَكْتَبَةٌ", "مكتبة"),
    ("مكـــتبة", "مكتبة"),
    ("کتاب\u200cها", "کتابها"),
    ("יְרוּשָׁלַיִם", "ירושלים"),
    ("Молоко\u0301", "молоко"),
    ("за\u0301мок", "замок"),
    ("ọ\u0301mọ", "ọ\u0301mọ"),  # a tone of Yoruba is no stress mark
    ("ΚΟΣΜΟΣ", "κοσμος"),
    ("STRAẞE", "straße"),
    ("İzmir", "izmir"),
]
SENTENCES = [
    "ฉัน ชอบ กิน ข้าว กับ ปลา",
    "ຂ້ອຍ ໄປ ທຸກ ປີ",
    "ខ្ញុំ ចូលចិត្ត សៀវភៅ",
    "ကျွန်တော် မြို့ မှာ နေ တယ်",
    "ซื้อ iphone ที่ ร้าน 2 เครื่อง",
]


def words(text, **options):
    return split_words(ragged([text]), Splitter(**options), lowercase=True)[0].to_pylist()


def tagger_words(text, *orthography):
    return [text[start:end] for start, end in tagger_spans(text, *orthography)]


def keys(text, *orthography):
    return Atoms.of(pa.array([text]), *orthography).key.tolist()


@settings(max_examples=40)
@given(st.sampled_from(PLAIN), st.data())
def test_invisible_characters_change_no_word(word, data):
    gaps = [data.draw(st.text(INVISIBLE, max_size=2)) for _ in word[1:]]
    written = "".join(map(str.__add__, word, [*gaps, ""]))
    text = f"\u200f{written}\u200e, x"
    atoms = Atoms.of(pa.array([text]))

    assert words(text) == [word.lower(), "x"]
    assert words(written, split="whitespace") == [word.lower()]
    assert tagger_words(text) == [written, ",", "x"]
    assert atoms.key.tolist() == keys(f"{word}, x")
    assert text[atoms.start[0] : atoms.end[0]] == written


@pytest.mark.parametrize(("written", "listed"), SPELLINGS)
def test_a_word_has_one_spelling(written, listed):
    vectors = WordVectors(["other", listed], np.eye(2), lowercase=True)

    assert words(written) == [listed]
    assert keys(written) == keys(listed)
    assert tagger_words(f"({written})") == ["(", written, ")"]
    assert vectors[written].tolist() == [0, 1]


def test_an_emoji_keeps_its_joiners():
    assert words("👩\u200d🔬 ❤\ufe0f", split="whitespace") == ["👩\u200d🔬", "❤\ufe0f"]


@pytest.mark.parametrize("language", ["tr", "az", "az-Latn", "TR_cy"])
def test_turkic_capitals_keep_the_two_letters_i_apart(language):
    orthography = Orthography.of(language)
    vectors = WordVectors(["sinir", "sınır"], np.eye(2), lowercase=True, language=language)

    assert (
        words("SINIR SİNİR BAKI Ilıq", orthography=orthography) == "sınır sinir bakı ılıq".split()
    )
    assert keys("SINIR SİNİR", orthography) == keys("sınır sinir", orthography)
    assert [vectors[word].argmax() for word in ("SİNİR", "SINIR")] == [0, 1]
    assert scores.similarity(vectors, [("SINIR", "SİNİR", 1.0)])["coverage"] == 1
    assert words("SINIR") == ["sinir"]


def test_a_query_in_capitals_finds_the_word_that_they_are_of():
    vectors = WordVectors(["maße", "masse", "straße", "οδός"], np.eye(4), lowercase=True)

    assert [vectors[word].argmax() for word in ("MASSE", "STRASSE", "ΟΔΟΣ")] == [1, 2, 3]


@pytest.mark.parametrize("sentence", SENTENCES)
def test_unspaced_scripts_of_southeast_asia_get_words(sentence):
    expected, text = sentence.split(), sentence.replace(" ", "")

    assert words(text) == tagger_words(text) == expected
    assert words("\u00ad".join(text)) == expected
    assert words(text, segmenter="none") == [text]


def test_a_zero_width_space_and_the_dictionary_overrule_the_segmenter():
    assert words("ทำงาน") == ["ทำงาน"]
    assert words("ทำ\u200bงาน") == tagger_words("ทำ\u200bงาน") == ["ทำ", "งาน"]
    assert words("ฉันชอบกินข้าว", dictionary=("ชอบกิน",)) == ["ฉัน", "ชอบกิน", "ข้าว"]


def test_a_variation_selector_does_not_mislead_a_segmenter():
    assert words("我们喜\ufe00欢学\u00ad习历史。") == ["我们", "喜欢", "学习", "历史"]


@settings(max_examples=40)
@given(awkward_text.map("".join))
def test_a_taggers_words_are_in_order_and_miss_no_letter(text):
    edges = [edge for span in tagger_spans(text) for edge in span]
    covered = {at for start, end in tagger_spans(text) for at in range(start, end)}

    assert edges == sorted(edges)
    assert covered >= {
        at for at in Orthography.UNICODE.essential_positions(text) if text[at].isalnum()
    }


@pytest.mark.slow
def test_thai_beside_chinese_is_divided_in_every_stage(corpus_of):
    texts = ["ฉันชอบกินข้าว", "我们喜欢学习历史。"]
    recipe = corpus_of(texts, words={"min_count": 1}, models={"m": {"method": "ngram"}})
    build(recipe, stage="shards")

    spelled = [tokens_of(recipe).spell(row["tokens"]).strip() for row in rows(recipe, "shards")]
    assert spelled == ["ฉัน ชอบ กิน ข้าว", "我们 喜欢 学习 历史"]


@pytest.mark.slow
def test_the_language_reaches_the_vocabulary_and_the_stop_list(corpus_of, tmp_path):
    (tmp_path / "stop.txt").write_text("ARTIQ\n", "utf-8")
    options = {"stop_words": str(tmp_path / "stop.txt")}
    recipe = corpus_of(["İLIQ ilıq QIZ qız artıq"], words=options, knowledge={"language": "az"})
    build(recipe, stage="lines")

    assert {row["word"]: row["count"] for row in rows(recipe, "words")} == {"ilıq": 2, "qız": 2}
    assert manifest(recipe, "lines").counters["words"] == 4


def test_a_language_without_rules_of_its_own_changes_no_setting():
    recipe = Recipe(workspace="w", corpus={"sources": ["t"]}, knowledge={"language": "de"})

    assert "language" not in recipe.resolved_words.model_dump()


@pytest.mark.parametrize("orthography", [Orthography.UNICODE, Orthography.TURKIC])
def test_the_exported_tokenizer_of_words_spells_as_we_do(orthography):
    text = " ".join([*(written for written, _ in SPELLINGS), "ILIK", "Ab\u00adend"])
    listed = pa.array(dict.fromkeys(words(text, orthography=orthography)))
    exported, config = word_tokenizer(listed, Splitter(orthography=orthography), True, "none")
    theirs = Tokenizer.from_str(exported)

    ours = WordTokenizer(theirs, json.loads(config)).ids(text)
    assert theirs.encode(text, add_special_tokens=False).ids == ours
    assert theirs.token_to_id("<unk>") not in ours


def test_what_was_stored_without_an_orthography_reads_as_it_did():
    splitter = Splitter.read({"split": "unicode", "segmenter": "auto", "dictionary": []})
    text = "Ab\u00adend كَتَب ฉันชอบกิน İz"
    vectors = WordVectors(["كتب", "كَتَب", "iz", "i\u0307z"], np.eye(4), lowercase=True)

    assert words(text, **vars(splitter)) == ["ab", "end", "كَتَب", "ฉันชอบกิน", "i\u0307z"]
    assert tagger_words(text, splitter.orthography)[:3] == ["Ab", "\u00ad", "end"]
    assert [vectors[word].argmax() for word in ("كَتَب", "İz")] == [1, 3]

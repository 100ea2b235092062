"""A checkpoint's tokenizer gives the ids that `transformers` gives: in shards, in use, exported."""

import json

import numpy as np
import pyarrow as pa
import pytest
from tokenizer_files import (
    ADDED,
    FAMILIES,
    edit,
    odd_texts,
    open_tokenizer,
    save_tokenizer,
    transformers,
)
from tokenizers import AddedToken

from textmill.schemas import TextmillError
from textmill.schemas.arrow import tables
from textmill.schemas.workspace.artifacts import Part
from textmill.trainers.hub.checkpoint import CheckpointHead, PretrainedCheckpoint
from textmill.trainers.neural.transformer.model_config import ModelConfig
from textmill.transforms.engine.store import PartWriter
from textmill.transforms.text.kernels.arrays import Ragged
from textmill.transforms.text.tokenizers import joins
from textmill.transforms.text.tokenizers.added_words import as_piece, is_addable, with_pieces
from textmill.transforms.text.tokenizers.joins import join_chunks
from textmill.transforms.text.tokenizers.shortcuts import shortcut_for
from textmill.transforms.text.tokenizers.tokenizer import FILES, TextTokenizer
from textmill.transforms.text.words.chunks import cut_chunks
from textmill.transforms.text.words.splitter import Splitter
from textmill.transforms.tokens import shards
from textmill.transforms.tokens.shards import encode_partition

pytestmark = pytest.mark.slow

TEXTS = ["", *odd_texts(300, seed=1), ""]


def their_ids(folder, texts=TEXTS):
    return (
        transformers()
        .AutoTokenizer.from_pretrained(folder)(texts, add_special_tokens=False)
        .input_ids
    )


def chunked(texts):
    return cut_chunks(Ragged.of(pa.array(texts, pa.large_string())))


def ids_of_texts(tokenizer):
    return [tokenizer.ids(text) for text in TEXTS]


def shard_of(tokenizer, texts, folder):
    dictionary, documents = chunked(texts)
    out = PartWriter(folder / "stage", "key")
    rows = np.arange(len(texts))
    splits = np.zeros(len(texts), np.uint8)
    files = out.table("dictionary", tables.DICTIONARY, dictionary, np.ones(len(dictionary), int))
    files |= out.table("chunks", tables.CHUNKS, rows, splits, documents.as_lists())
    tokenizer_files = out.text(FILES[0], tokenizer.tokenizer.to_str())
    tokenizer_files |= out.text(FILES[1], json.dumps(tokenizer.config))
    stored = Part().with_files(tokenizer_files, vocabulary=len(tokenizer))
    [part] = encode_partition(Part(files=files), stored, Splitter(segmenter="none"), out)
    return part.table("shard").to_pydict()


def exported(tokenizer, folder, causal, task=None):
    tokenizer = (
        tokenizer.for_language_model() if causal else tokenizer.with_special_tokens(decodes=False)
    )
    export = folder / "export"
    export.mkdir()
    config = ModelConfig(1, 8, 1, len(tokenizer), 64, causal=causal, segments=0 if causal else 2)
    PretrainedCheckpoint.new(config, tokenizer).write(export, tokenizer, task)
    return export


def is_causal(family):
    return FAMILIES[family][1] in ("gpt2", "llama")


@pytest.mark.parametrize("added", [[], ADDED], ids=["plain", "added"])
@pytest.mark.parametrize("family", FAMILIES)
def test_ids_are_those_of_transformers_in_shards_in_use_and_exported(
    family, added, tmp_path, monkeypatch
):
    expected = their_ids(save_tokenizer(family, tmp_path, added))

    tokenizer = open_tokenizer(tmp_path)

    assert ids_of_texts(tokenizer) == expected
    assert shard_of(tokenizer, TEXTS, tmp_path)["tokens"] == expected
    export = exported(tokenizer, tmp_path, is_causal(family))
    assert their_ids(export) == expected
    assert ids_of_texts(open_tokenizer(export)) == expected
    assert ids_of_texts(TextTokenizer.open({name: export / name for name in FILES})) == expected

    if family != "phrase-bpe":  # No other family may depend on what the sample happens to hold.
        monkeypatch.setattr(joins, "_sample_matches", lambda *_: True)
        assert shard_of(tokenizer, TEXTS, tmp_path / "unsampled")["tokens"] == expected


@pytest.mark.parametrize("family", ["bert-uncased", "gpt2", "t5", "llama-2-older-generic"])
def test_texts_that_are_encoded_together_have_their_own_spans(family, tmp_path, monkeypatch):
    monkeypatch.setattr("textmill.transforms.text.tokenizers.tokenizer._BATCH_CHARACTERS", 7000)
    tokenizer = open_tokenizer(save_tokenizer(family, tmp_path, ADDED))
    tokenizer.tokenizer.post_processor = None  # which may trim the spans
    alone = [*map(tokenizer.tokenizer.encode, TEXTS)]

    encoded, spans = tokenizer.encode(TEXTS)

    assert encoded.as_lists().to_pylist() == [each.ids for each in alone]
    assert spans.tolist() == [[*span] for each in alone for span in each.offsets]


@pytest.mark.parametrize("family", ["bert-cased", "modernbert", "t5", "llama-2-older", "llama-3"])
def test_ordinary_text_is_still_encoded_a_distinct_chunk_at_a_time(family, tmp_path):
    dictionary, documents = chunked(["The heart,  of Paris.\n\nNew 東京 (3.14) café", " the of"])

    tokenizer = open_tokenizer(save_tokenizer(family, tmp_path))

    assert join_chunks(tokenizer, Ragged.of(dictionary), documents) is None


def test_only_the_chunks_that_may_start_an_added_phrase_are_joined(tmp_path):
    tokenizer = open_tokenizer(
        save_tokenizer("bert-uncased", tmp_path, [AddedToken("heart attack")])
    )
    dictionary, documents = chunked(["the HEART attack of the heart", "of a heart of"])

    runs, documents = join_chunks(tokenizer, Ragged.of(dictionary), documents)

    spelled = ["".join(dictionary.take(run).to_pylist()) for run in runs.as_lists().to_pylist()]
    assert [[spelled[id] for id in ids] for ids in documents.as_lists().to_pylist()] == [
        ["the", " HEART attack", " of", " the", " heart"],
        ["of", " a", " heart of"],
    ]


def test_words_start_at_the_same_tokens_in_whole_documents_as_in_chunks(tmp_path):
    texts = ["the yorker, of Москва (see) straße", "Paris heartattack of"]
    layouts = (tmp_path / name for name in ("llama-2-older", "llama-2-older-generic"))

    chunks, whole = (shard_of(open_tokenizer(save_tokenizer(f.name, f)), texts, f) for f in layouts)

    assert chunks == whole


@pytest.mark.parametrize("family", ["gpt2", "roberta"])
def test_a_shard_from_our_kernels_alone_equals_that_from_the_library(family, tmp_path, monkeypatch):
    tokenizer = open_tokenizer(save_tokenizer(family, tmp_path))
    assert shortcut_for(tokenizer).for_any_text

    ours = shard_of(tokenizer, TEXTS, tmp_path / "ours")

    monkeypatch.setattr(shards, "_byte_encoder", lambda _: None)
    assert ours == shard_of(tokenizer, TEXTS, tmp_path / "theirs")


def test_an_added_token_that_looks_behind_its_space_is_found_as_in_the_whole_text(tmp_path):
    texts = [*["of the"] * 99, "of cat , cat"]
    save_tokenizer("gpt2", tmp_path, [AddedToken(" cat", single_word=True)])

    assert shard_of(open_tokenizer(tmp_path), texts, tmp_path)["tokens"] == their_ids(
        tmp_path, texts
    )


def as_vocabulary_files(folder):
    transformers().AutoTokenizer.from_pretrained(folder).backend_tokenizer.model.save(str(folder))
    (folder / "tokenizer.json").unlink()


@pytest.mark.parametrize("has_tokenizer_json", [True, False])
@pytest.mark.parametrize("listed_in", ["added_tokens.json", "tokenizer_config.json"])
@pytest.mark.parametrize("family", ["bert-uncased", "bert-cased", "roberta"])
def test_added_tokens_may_be_listed_elsewhere(family, listed_in, has_tokenizer_json, tmp_path):
    grown = transformers().AutoTokenizer.from_pretrained(
        save_tokenizer(family, tmp_path / "grown", ADDED)
    )
    size = len(open_tokenizer(folder := save_tokenizer(family, tmp_path / "start")))
    if not has_tokenizer_json:
        as_vocabulary_files(folder)
    if listed_in == "added_tokens.json":
        edit(folder / listed_in, **{t.content: id for id, t in enumerate(ADDED, size)})
    else:
        listed = {id: token.__getstate__() for id, token in grown.added_tokens_decoder.items()}
        edit(folder / listed_in, added_tokens_decoder=listed)

    found = shard_of(open_tokenizer(folder), TEXTS, tmp_path)["tokens"]

    assert found == their_ids(folder)
    assert any(size in ids for ids in found)


def test_an_added_token_that_would_get_another_id_is_refused(tmp_path):
    edit(save_tokenizer("bert-uncased", tmp_path) / "added_tokens.json", aspirin=9000)

    with pytest.raises(TextmillError, match="'aspirin' is listed with the id 9000"):
        open_tokenizer(tmp_path)


@pytest.mark.parametrize("has_tokenizer_json", [True, False])
@pytest.mark.parametrize("stated", [..., True], ids=["unstated", "stated"])
def test_a_cased_vocabulary_is_not_lower_cased(stated, has_tokenizer_json, tmp_path):
    expected = their_ids(save_tokenizer("bert-cased", tmp_path))
    if not has_tokenizer_json:
        as_vocabulary_files(tmp_path)
    edit(tmp_path / "tokenizer_config.json", do_lower_case=stated)

    with pytest.raises(TextmillError, match=r'have capitals.*"do_lower_case": false'):
        open_tokenizer(tmp_path)

    edit(tmp_path / "tokenizer_config.json", do_lower_case=False)
    assert ids_of_texts(open_tokenizer(tmp_path)) == expected


def test_a_bare_uncased_vocabulary_is_lower_cased(tmp_path):
    expected = their_ids(save_tokenizer("bert-uncased", tmp_path))
    as_vocabulary_files(tmp_path)
    for name in ("config.json", "tokenizer_config.json"):
        (tmp_path / name).unlink()

    assert ids_of_texts(open_tokenizer(tmp_path)) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [("BertJapaneseTokenizer", "segmenter"), ("EsmTokenizer", "needs a tokenizer.json")],
)
def test_a_vocabulary_that_another_class_reads_is_not_taken_for_berts(name, message, tmp_path):
    as_vocabulary_files(save_tokenizer("bert-uncased", tmp_path))
    edit(tmp_path / "tokenizer_config.json", tokenizer_class=name)

    with pytest.raises(TextmillError, match=message):
        open_tokenizer(tmp_path)


@pytest.mark.parametrize("family", list(filter(is_causal, FAMILIES)))
def test_a_language_model_keeps_its_start_and_end_and_its_export_agrees(family, tmp_path):
    theirs = transformers().AutoTokenizer.from_pretrained(save_tokenizer(family, tmp_path))
    ends, text = (theirs.bos_token_id, theirs.eos_token_id), "the heart of\nParis"

    export = exported(open_tokenizer(tmp_path), tmp_path, causal=True)

    for tokenizer in (open_tokenizer(tmp_path), open_tokenizer(export)):
        tokenizer = tokenizer.for_language_model()
        assert (tokenizer.start, tokenizer.id("sep")) == ends
        assert (tokenizer.prompt(text), tokenizer.prompt("")) == (theirs(text).input_ids, [ends[0]])
    after = transformers().AutoTokenizer.from_pretrained(export)
    for each in (after, transformers().AutoConfig.from_pretrained(export)):
        assert (each.bos_token_id, each.eos_token_id) == ends
    assert after(text).input_ids == theirs(text).input_ids
    assert after.decode(after(text).input_ids, skip_special_tokens=True) == text


def test_a_stored_model_that_was_trained_to_start_with_its_end_still_does(tmp_path):
    tokenizer = open_tokenizer(save_tokenizer("llama-2", tmp_path))
    stored = TextTokenizer(tokenizer.tokenizer, tokenizer.config | {"bos_token": "</s>"})
    export = exported(stored, tmp_path, causal=True)
    edit(export / "config.json", bos_token_id=1)

    for again in (
        TextTokenizer.open({name: export / name for name in FILES}),
        open_tokenizer(export),
    ):
        assert again.for_language_model().prompt("the") == [2, *tokenizer.ids("the")]


def test_ends_that_only_the_models_configuration_names_are_taken_from_there(tmp_path):
    save_tokenizer("llama-3", tmp_path)
    edit(tmp_path / "tokenizer_config.json", bos_token=..., eos_token=...)
    edit(tmp_path / "config.json", bos_token_id=1, eos_token_id=[2, 0])

    tokenizer = open_tokenizer(tmp_path).for_language_model()

    assert (tokenizer.start, tokenizer.id("sep")) == (1, 2)


@pytest.mark.parametrize("family", ["bert-cased", "gpt2", "roberta", "t5", "xlm-roberta"])
def test_usual_ends_leave_the_stored_configuration_as_it_is(family, tmp_path):
    """Or every model that was trained from such a checkpoint would be trained again."""
    config = open_tokenizer(save_tokenizer(family, tmp_path)).config

    assert not {"bos_token", "eos_token"} & set(config)


@pytest.mark.parametrize(
    ("family", "template"),
    [
        ("bert-cased", "[CLS] A [SEP] | A [SEP]"),
        ("unigram-generic", "<s> A </s> </s> | A </s>"),
        ("gpt2", "A <|endoftext|> | A"),
        ("llama-2", "<s> A </s> | A"),
    ],
)
def test_a_tasks_export_reads_a_pair_as_the_task_did(family, template, tmp_path):
    tokenizer = open_tokenizer(save_tokenizer(family, tmp_path))
    export = exported(tokenizer, tmp_path, is_causal(family), CheckpointHead({}, {}))
    theirs = transformers().AutoTokenizer.from_pretrained(export)
    text = tokenizer.ids("the heart")
    first, second = (
        [id for name in half.split() for id in (text if name == "A" else [theirs.vocab[name]])]
        for half in template.split(" | ")
    )

    pair = theirs("the heart", "the heart")

    assert pair.input_ids == first + second
    if not is_causal(family):
        assert pair.token_type_ids == [0] * len(first) + [1] * len(second)


@pytest.mark.parametrize("family", ["llama-2", "llama-2-older-generic"])
def test_words_are_added_to_a_llama_unless_it_spells_them_in_bytes(family, tmp_path):
    tokenizer = open_tokenizer(save_tokenizer(family, tmp_path))
    pieces = [as_piece(tokenizer.tokenizer, word) for word in ("heartattack", "heartΩ")]

    grown = with_pieces(tokenizer, [p for p in pieces if is_addable(tokenizer.tokenizer, p)])

    assert len(tokenizer.ids_mid_text("heartattack")) > len(grown.ids_mid_text("heartattack")) == 1
    assert grown.tokenizer.decode(grown.ids("a heartattack heartΩ")) == "a heartattack heartΩ"

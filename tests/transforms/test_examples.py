"""What each method's masks make of real text."""

from collections import Counter

import numpy as np
import pytest

from helpers import build, examples_of, manifest, rows, tokens_of
from networks import batch_with
from textmill.schemas.arrow.tables import EditKind
from textmill.trainers.encoders.decoder_targets import decoder_targets
from textmill.transforms.text.kernels.arrays import Ragged, column
from textmill.transforms.text.masking.sentence_pairs import NEXT
from textmill.transforms.text.tokenizers.bpe import CLS, MASK, SEP

ROWS = 2000
MODELS = {
    "bert": {"method": "bert"},
    "roberta": {"method": "roberta"},
    "whole": {"method": "roberta", "whole_words": True},
    "spanbert": {"method": "spanbert"},
    "gram": {"method": "ernie-gram"},
    "contiguous": {"method": "ernie-gram", "objective": "contiguous"},
    "t5": {"method": "t5", "length": 512},
    "prefix": {"method": "t5", "objective": "prefix"},
}


@pytest.fixture(scope="module")
def wikipedia(data, tmp_path_factory):
    size = {"steps": 1, "batch": ROWS, "length": 128}
    recipe = {
        "workspace": str(tmp_path_factory.mktemp("examples")),
        "corpus": {"sources": [str(data / "corpus/enwiki/part-00.jsonl.gz")], "validation": 0.05},
        "models": {name: size | model for name, model in MODELS.items()},
    }
    build(recipe, stage="masks")
    return recipe


def stored(recipe, name):
    return manifest(recipe, f"masks@{name}").parts_with("train")[0].table("train").to_pylist()


def batch_of(recipe, name):
    decodes = MODELS[name]["method"] == "t5"
    return examples_of(recipe, f"masks@{name}", decodes=decodes).batch(range(ROWS))


def originals(recipe, name, what="tokens"):
    """The shards' values under each row."""
    tables = (part.table("shard") for part in manifest(recipe, "shards").parts)
    shards = [Ragged.of(column(table, what)).values for table in tables]
    return [
        np.concatenate(
            [shards[s["shard"]][s["token_start"] : s["token_end"]] for s in row["segments"]]
        )
        for row in stored(recipe, name)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert", "roberta", "whole", "spanbert"])
def test_fifteen_percent_are_masked_and_of_those_80_10_10(wikipedia, name):
    layout, masked, _ = batch_of(wikipedia, name)
    inputs = layout.ids[masked.row, masked.slot]
    text_tokens = sum(map(len, originals(wikipedia, name)))

    assert len(inputs) / text_tokens == pytest.approx(0.15, abs=0.008)
    shares = [
        (masked.kind == kind).mean() for kind in (EditKind.MASK, EditKind.RANDOM, EditKind.KEEP)
    ]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.015)
    assert ((inputs == MASK) == (masked.kind == EditKind.MASK)).all()
    assert (inputs == masked.token)[masked.kind == EditKind.KEEP].all()
    assert min(masked.token.min(), inputs[masked.kind == EditKind.RANDOM].min()) > MASK
    assert name == "spanbert" or np.bincount(masked.row).max() <= 20


@pytest.mark.slow
def test_berts_random_tokens_are_uniform(wikipedia):
    layout, masked, _ = batch_of(wikipedia, "bert")

    assert layout.ids[masked.row, masked.slot][
        masked.kind == EditKind.RANDOM
    ].mean() == pytest.approx(2000, rel=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["whole", "spanbert", "gram"])
def test_no_word_is_partly_masked(wikipedia, name):
    pairs = zip(stored(wikipedia, name), originals(wikipedia, name, "word_starts"), strict=True)
    for row, starts in pairs:
        masked, words = np.zeros(len(starts)), np.cumsum(starts)
        for edit in row["edits"]:
            masked[edit["token_start"] : edit["token_end"]] = 1
        sizes, covered = np.bincount(words), np.bincount(words, masked)
        assert ((covered == 0) | (covered == sizes) | (sizes > 32)).all()


@pytest.mark.slow
def test_half_of_berts_pairs_follow_on_and_a_tenth_are_short(wikipedia):
    layout, _, labels = batch_of(wikipedia, "bert")
    pairs = [row["segments"] for row in stored(wikipedia, "bert")]

    assert (labels == NEXT).mean() == pytest.approx(0.5, abs=0.04)
    follows = [(a["shard"], a["token_end"]) == (b["shard"], b["token_start"]) for a, b in pairs]
    assert follows == (labels == NEXT).tolist()
    assert 0.07 < (layout.lengths < 115).mean() < 0.15
    lengths = [layout.lengths[labels == label].mean() for label in (0, 1)]
    assert lengths[0] == pytest.approx(lengths[1], rel=0.03), "the length would give the label away"
    for ids, segments, length in zip(layout.ids, layout.segments, layout.lengths, strict=True):
        middle, last = np.flatnonzero(ids == SEP)
        assert (ids[0], last, segments[:length].sum()) == (CLS, length - 1, last - middle)


@pytest.mark.slow
def test_packed_rows_are_full_and_their_documents_do_not_see_each_other(wikipedia):
    layout = batch_of(wikipedia, "roberta").layout
    documents = np.where(layout.real, np.cumsum(layout.ids == CLS, axis=1), 0)

    assert layout.real.mean() > 0.98 and documents.max() > 1
    assert ((layout.positions == 0) == (layout.ids == CLS))[layout.real].all()


@pytest.mark.slow
def test_an_ngram_is_one_mask_and_its_class_is_the_lexicons(wikipedia):
    lexicon = [
        row["tokens"]
        for row in manifest(wikipedia, "lexicon").parts[0].table("lexicon").to_pylist()
    ]
    seen = Counter()
    for row, tokens in zip(stored(wikipedia, "gram"), originals(wikipedia, "gram"), strict=True):
        for edit in row["edits"]:
            unit = tokens[edit["token_start"] : edit["token_end"]].tolist()
            assert edit["replacement"] == [MASK]
            assert unit == (unit[:1] if edit["target"] is None else lexicon[edit["target"]])
            seen.update(sampled=edit["kind"] == EditKind.SAMPLE, ngrams=edit["target"] is not None)
    layout, masked, _ = batch_of(wikipedia, "contiguous")

    assert layout.positions is None and (layout.ids == MASK).sum() == len(masked.row)
    assert (masked.token == batch_of(wikipedia, "gram").targets.token).all()
    assert seen["sampled"] / (masked.offset == 0).sum() == pytest.approx(0.5, abs=0.02)
    assert seen["ngrams"] > 100


@pytest.mark.slow
def test_the_lexicon_has_real_phrases(wikipedia):
    assert "United States" in [row["ngram"].strip() for row in rows(wikipedia, "lexicon")[:5]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t5", "prefix"])
def test_splicing_the_target_into_the_input_restores_the_text(wikipedia, name):
    batch, sentinels = batch_of(wikipedia, name), tokens_of(wikipedia, True).sentinels
    targets, marks = decoder_targets(batch, sentinels, SEP), set(sentinels)

    for number, original in enumerate(originals(wikipedia, name)):
        *source, end = batch.layout.ids[number, : batch.layout.lengths[number]].tolist()
        span = []
        spans = {None: span}
        for id in targets[number][:-1]:
            if id in marks:
                spans[id] = span = []
            else:
                span.append(id)
        assert [t for id in source for t in spans.get(id, [id])] + spans[None] == original.tolist()
        assert end == targets[number][-1] == SEP
        if len(original) == 568:
            assert (len(source) + 1, len(targets[number])) == (512, 114)
    assert batch.layout.lengths.max() == (512 if name == "t5" else 127)


def test_t5s_example():
    words = "_ </s> <X> <Y> <Z> thank you me to your party week for inviting last".split()
    source = [words.index(w) for w in "thank you <X> me to your party <Y> week </s>".split()]
    batch = batch_with([(0, 2, 4), (0, 7, 8)], [10], np.array([source]))
    masked = batch.targets._replace(
        token=np.array([12, 13, 14]), kind=np.full(3, EditKind.SENTINEL)
    )

    [written] = decoder_targets(batch._replace(targets=masked), [2, 3, 4], 1)

    assert " ".join(words[id] for id in written) == "<X> for inviting <Y> last <Z> </s>"


@pytest.mark.slow
def test_the_encoders_share_one_probe(wikipedia):
    names = ("bert", "roberta", "whole", "spanbert", "gram", "contiguous")
    first, *others = (
        manifest(wikipedia, f"masks@{n}").parts_with("probe")[0].table("probe") for n in names
    )

    assert len(first) == 512 and all(first.equals(other) for other in others)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "different"), [("bert", 10), ("roberta", 30)])
def test_bert_has_ten_sets_of_masks_and_roberta_new_ones_in_every_pass(
    corpus_of, method, different
):
    text = " ".join(f"w{number}." for number in range(15))
    recipe = corpus_of([text], models={"m": {"method": method, "steps": 30, "batch": 1}})

    build(recipe, stage="masks")

    assert len({str(row["edits"]) for row in rows(recipe, "masks")}) == different

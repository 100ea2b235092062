import numpy as np
import pytest
from firms import CITIES, FIRMS, firm_recipe

from helpers import build, manifest, rows
from textmill.schemas import TextmillError

NAMES = {*FIRMS, *CITIES}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    recipe = firm_recipe(tmp_path_factory.mktemp("masks")) | {"tokenizer": {"size": 290}}

    def examples(method, steps=20, **keys):
        model = {"method": method, "steps": steps, "batch": 20, **keys}
        build(recipe | {"models": {"e": model}}, stage="masks")
        return rows(recipe, "masks")

    examples.recipe = recipe
    return examples


def masked(row):
    return [piece for piece in row["pieces"] if "kind" in piece]


def test_salient_spans_mask_one_whole_name_or_date_in_each_sentence_that_has_one(examples):
    found = [[piece["text"].strip() for piece in masked(row)] for row in examples("salient-spans")]
    texts = [text for row in found for text in row]

    assert {len(row) for row in found} == {2}
    assert all(text in NAMES or 1950 <= int(text) <= 2020 for text in texts)
    assert np.mean([text in FIRMS for text in texts]) == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
def test_for_a_decoder_each_salient_span_is_one_sentinel(examples):
    row = examples("salient-spans", decoder=True)[0]

    assert [piece["input"].strip() for piece in masked(row)] == ["<extra_id_0>", "<extra_id_1>"]
    assert masked(row)[1]["text"].strip() in row["answer"]


@pytest.mark.slow
def test_baidus_masks_pick_no_mention_in_part_and_prefer_them_at_their_level(examples):
    def share(**keys):
        found, whole = examples("ernie-baidu", phrase_share=0, **keys), 0
        for row in found:
            text, shown = (
                "".join(p["text"] if keep or "kind" not in p else "\0" for p in row["pieces"])
                for keep in (True, False)
            )
            words = shown.replace(".", " ").replace("\0", " \0 ").split()
            assert set(words) - {"\0"} <= set(text.replace(".", " ").split()) | {","} | {
                w.rstrip(",") for w in text.split()
            }
            whole += sum(name in piece["text"] for name in NAMES for piece in masked(row))
        return whole / len(found)

    assert share(entity_share=1) > 1.5 * share(entity_share=0) > 0


def test_a_swap_is_another_entity_of_the_type_and_never_next_to_one(examples):
    found = [
        [p for p in masked(row) if p["kind"] in ("swap", "mention")] for row in examples("wklm")
    ]
    swaps = [
        (p["text"].strip(), p["input"].strip()) for row in found for p in row if p["kind"] == "swap"
    ]

    assert {len(row) for row in found} == {3}
    assert all(
        old != new and new in NAMES and (old in CITIES) == (new in CITIES) for old, new in swaps
    )
    assert not any("swap swap" in " ".join(p["kind"] for p in row) for row in found)
    assert len(swaps) / (3 * len(found)) == pytest.approx((1 / 2 + 1 / 4 + 3 / 8) / 3, abs=0.04)


@pytest.mark.slow
def test_a_longer_stream_of_swaps_begins_with_the_shorter(examples):
    assert examples("wklm", steps=3)[:40] == examples("wklm", steps=2)


@pytest.mark.slow
def test_all_methods_share_the_probe(examples):
    def probe(method):
        examples(method)
        return manifest(examples.recipe, "masks").parts_with("probe")[0].table("probe")

    assert probe("salient-spans") == probe("wklm") == probe("spanbert")


@pytest.mark.slow
def test_text_without_mentions_is_refused(tmp_path):
    recipe = firm_recipe(tmp_path, e={"method": "wklm"})
    (tmp_path / "text.jsonl").write_text('{"text": "Nothing of note."}')

    with pytest.raises(TextmillError, match="mentions no entity"):
        build(recipe)

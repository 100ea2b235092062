"""The built-in steps of `corpus.steps`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from textmill.schemas import TextmillError
from textmill.schemas.config.corpus import CorpusStep
from textmill.schemas.config.recipe_yaml import parse_recipe
from textmill.transforms.corpus.document_steps import with_steps
from textmill.transforms.text.cleaning.steps import TextSteps, mask_emails, mask_phones, replace
from textmill.transforms.text.readers.formats import Document, Page, WikiLink


@pytest.mark.parametrize(
    "address", ["a@example.org", "first.last+tag@mail.example.co.uk", "o'b@example.ie", "é@ü.de"]
)
@pytest.mark.parametrize("context", ["{}", "Write to {}.", "<{}>,", "('{}')", "mailto:{}?x=1"])
def test_an_address_is_masked_whole(address, context):
    assert mask_emails(context.format(address)) == context.format("<email>")


@pytest.mark.parametrize(
    "number",
    [
        *("+44 (0)20 7946 0958", "+442079460958", "020 7946 0958", "(020) 7946 0958"),
        *("(202) 555-0143", "202-555-0143", "1-800-555-0199", "+1 202.555.0143"),
        *("01 99 00 12 34", "030/23125000", "+33\xa01\xa099\xa000\xa012\xa034"),
    ],
)
@pytest.mark.parametrize("context", ["{}", "Call {}.", "Tel:{}, or write", "电话{}。"])
def test_a_phone_number_is_masked_whole(number, context):
    assert mask_phones(context.format(number)) == context.format("<phone>")


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-02 10:30", "01.02.2024 10:30", "1 000 000 000", "p = 0.000012345678"),
        *("ISBN 978-0-306-40615-7", "192.168.100.200", "1990-2000", "@handle", "2 @ 3.50"),
    ],
)
def test_other_numbers_stay(text):
    assert mask_phones(mask_emails(text)) == text


def test_a_replacement_may_name_groups_and_stays_as_it_is_spelled():
    assert replace("TKT-12 and TKT-3", r"TKT-(\d+)", r"ticket \1") == "ticket 12 and ticket 3"
    steps = parse_recipe("corpus: {steps: [{step: replace, pattern: 007, replacement: no}]}")
    assert steps["corpus"]["steps"] == [{"step": "replace", "pattern": "007", "replacement": "no"}]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=8))
def test_links_stay_on_their_text(words):
    text = ""
    links = []
    for number, (is_linked, has_note) in enumerate(words):
        word = f"wörd{number}"
        if is_linked:
            links.append(WikiLink(len(text), len(text) + len(word), word))
        text += f"{word} stands here in a line{'[note]' if has_note else ''} of text. "
    document = Document(1, None, text.encode(), page=Page("wiki", "Title", links=links))
    steps = TextSteps([CorpusStep(step="remove", pattern=r"\[note\]")])

    after = with_steps(document, steps, "NFC", "a page")

    anchors = [after.text.decode()[link.char_start : link.char_end] for link in after.page.links]
    assert anchors == [link.target for link in links]


@pytest.mark.parametrize("languages", [["en", "de"], "EN, de"])
def test_only_text_that_is_clearly_in_another_language_is_dropped(languages):
    kept = [
        "The committee will meet again on Friday to discuss the budget.",
        "Der Ausschuss trifft sich am Freitag wieder, um den Haushalt zu beraten.",
        "OK",
        "404",
    ]
    dropped = [
        "Le comité se réunira de nouveau vendredi pour discuter du budget.",
        "委员会将于星期五再次开会讨论预算。",
    ]
    steps = TextSteps([CorpusStep(step="keep_languages", languages=languages)])

    assert [text for text in kept + dropped if steps.apply(text, "a")[0]] == kept
    with pytest.raises(TextmillError, match=r"must be among .*en"):
        TextSteps([CorpusStep(step="keep_languages", languages=["english"])])

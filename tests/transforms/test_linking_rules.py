"""Names as people write them: variants, abbreviations, longer, common and nearest names."""

import json
import random
import re
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import build, rows, write_jsonl
from textmill.flows.commands.linking import open_linker
from textmill.schemas import TextmillError
from textmill.transforms.text.kernels.search import equal_ranges
from textmill.transforms.text.linking.choice.nearest import Trigrams
from textmill.transforms.text.linking.matches.short_forms import long_form_start
from textmill.transforms.text.linking.words.folding import fold_words

# The first is the name. A catalogue capitalises everything, as many terminologies do.
CATALOGUE = {
    "bolt": ["Bolt, Hexagonal"],
    "m6": ["M6 Carriage Screw"],
    "m8": ["M8 Carriage Screw"],
    "battery": ["Lithium Battery"],
    "wifi": ["Wi-Fi Adapter"],
    "rx2": ["RX2 Router"],
    "mixer": ["Colour Mixer"],
    "crate": ["Type 2 Crate"],
    "stick": ["Stick Pan"],
    "nonslip": ["Non-Slip Mat"],
    "slip": ["Slip Mat"],
    "front": ["Front Bumper"],
    "rear": ["Rear Bumper"],
    "bracket": ["Bracket"],
    "galvanised": ["Galvanised Bracket"],
    "hinge": ["Hinge"],
    "gasket": ["Gasket"],
    "galaxy": ["Zephyr Phone"],
    "galaxy24": ["Zephyr Phone S24"],
    "hdd": ["Hard Disk Drive", "HDD"],
    "ibm": ["IBM"],
    "unit": ["Power Distribution Unit"],
    "miller": ["Müller's Clamp"],
    "acme": ["Acme Holdings Inc", "Acme Holdings"],
    "initech": ["Initech Inc", "Initech"],
    "philips": ["Philips"],
    "marie": ["Marie"],
    "robert": ["Michael Robert"],
    "gm": ["General Motors"],
    "fiesta": ["Ford Fiesta"],
    "target": ["Target"],
    "cook": ["Tim Cook"],
    "vandelay": ["Vandelay Industries Inc"],
}


def recipe_of(folder, entities, texts=("Some text of a bracket.",), **knowledge):
    records = [
        {"id": id, "name": names[0], "aliases": names[1:]} if isinstance(names, list) else names
        for id, names in entities.items()
    ]
    (folder / "entities.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    return {
        "workspace": str(folder / "workspace"),
        "corpus": {"sources": [str(write_jsonl(folder / "text.jsonl", texts))], "validation": 0},
        "knowledge": {"entities": str(folder / "entities.jsonl"), **knowledge},
    }


def linker_of(folder, entities, *texts, **knowledge):
    recipe = recipe_of(folder, entities, *texts, **knowledge)
    build(recipe)
    return open_linker(recipe["workspace"])


def marked(linker, text):
    """Writes a link as [text|id], and an unsure mention as [text|?]."""
    for link in reversed(linker.link(text)):
        if link.kind in ("alias", "unsure"):
            mark = f"[{link.text}|{link.entity or '?'}]"
            text = text[: link.char_start] + mark + text[link.char_end :]
    return text


def unmarked(text):
    return "".join(piece.partition("|")[0] for piece in text.replace("]", "[").split("["))


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    return linker_of(tmp_path_factory.mktemp("catalogue"), CATALOGUE)


EXAMPLES = [
    "a [hexagonal bolt|bolt], two [lithium batteries|battery] and [gaskets|gasket]",
    "the [WiFi adapter|wifi], a [wi fi adapter|wifi] or a [lithium-battery|battery]",
    "an [RX-2 router|rx2], a [color mixer|mixer], a [type II crate|crate], a [Muller clamp|miller]",
    "a [non slip mat|nonslip], a [nonslip mat|nonslip], and a [slip mat|slip]",
    "a [non-stick pan|?], a [non stick pan|?], and a large [stick pan|stick]",
    "a [galvanised hinge|?] is no [galvanised bracket|galvanised], nor a new [hinge|hinge]",
    "the [Zephyr Phone S25|?] follows the [Zephyr Phone S24|galaxy24]",
    "both [front and rear bumpers|rear], but the door and [rear bumper|rear]",
    "we sued [Vandelay Industries|vandelay], but not vandelay industries",
    "A [power distribution unit|unit] ([PDU|unit]) is rare. [PDU|unit] and [PDUs|unit], no PDUX.",
    "One [PDU|unit] ([power distribution unit|unit]) failed, and then another [PDU|unit].",
    "A PDU that is not defined, and an [HDD|hdd] that the table has.",
    "Horizontal directional drilling (HDD) is slow. HDD is cheap.",
    "International Business Machines ([IBM|ibm]) is old. [IBM|ibm] is large.",
    "The [hard disk (HD) drive|hdd] broke.",
    "I met Philip and Mary, not [Philips|philips] or [Marie|marie]. Michael Roberts left.",
    "a general motor, and two [Ford Fiestas|fiesta]. Targets were missed at [Target|target].",
    "[Tim Cook|cook] (CEO) spoke to a CEO. The chief of [Philips|philips] (CEO) left.",
    "Half of the added parts ([HDD|hdd]) came late.",
    "an ex-[Philips|philips] clerk got a [Zephyr Phone|galaxy] 3 days ago",
    "at the front, and [rear bumpers|rear] too",
    "A [smart power distribution unit|?] ([SPDU|?]) is new.",
]


@pytest.mark.parametrize("expected", EXAMPLES, ids=range(len(EXAMPLES)))
def test_names_are_linked_as_people_write_them(catalogue, expected):
    assert marked(catalogue, unmarked(expected)) == expected


@pytest.mark.parametrize(
    ("language", "name", "expected"),
    [("de", "Siegen", "Der Sieg von [Siegen|x]"), ("ru", "Иванов", "Иван видит [Иванова|x]")],
)
def test_a_name_is_inflected_but_not_cut_to_another_word(tmp_path, language, name, expected):
    linker = linker_of(tmp_path, {"x": [name]}, language=language)

    assert marked(linker, unmarked(expected)) == expected


def test_without_its_rules_the_linker_matches_aliases_only_as_they_are_written(tmp_path):
    linker = linker_of(tmp_path, CATALOGUE, matching=[])
    expected = "gaskets, a non-[stick pan|stick], a [power distribution unit|unit] (PDU), a PDU"

    assert marked(linker, unmarked(expected)) == expected


WORDS = "non - ( ) PDU HDD power distribution unit hinge galvanised rear front and bumper 's . S25"
phrases = st.lists(st.sampled_from([*WORDS.split(), " ", " ", " ", "\n\n", "é"]), max_size=14)
pieces = phrases.map(" ".join) | phrases.map("".join) | st.sampled_from(EXAMPLES).map(unmarked)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(pieces, max_size=5))
def test_texts_are_linked_alike_alone_and_together_and_mentions_never_overlap(catalogue, texts):
    together = catalogue.link_all(texts)

    assert together == [catalogue.link(text) for text in texts]
    for text, links in zip(texts, together, strict=True):
        assert all(0 <= link.char_start < link.char_end <= len(text) for link in links)
        assert all(first.char_end <= second.char_start for first, second in pairwise(links))


@pytest.mark.parametrize(
    ("language", "groups"),
    [
        (
            "en",
            "tumour tumors; anaemia anemia; oedema edema; box boxes; virus viruses; case cases; "
            "body bodies; diagnosis diagnoses; fibre fibers; organize organises; gas; news; sue",
        ),
        ("de", "schraube schrauben; drucker druckern; druck"),
        ("ru", "москва москве москвой; мост"),
    ],
)
def test_a_words_forms_fold_together_and_apart_from_other_words(language, groups):
    folded = [
        set(fold_words(pa.array(group.split(), pa.large_string()), language).to_pylist())
        for group in groups.split(";")
    ]

    assert [len(forms) for forms in folded] == [1] * len(folded)
    assert len(set.union(*folded)) == len(folded)


@pytest.mark.parametrize(
    ("before", "short_form", "long_form"),
    [
        ("induced by heat shock transcription factor", "HSF", "heat shock transcription factor"),
        ("a test of Gcn5-related N-acetyltransferase", "GNAT", "Gcn5-related N-acetyltransferase"),
        ("many copy number variants", "CNVs", "copy number variants"),
        ("It was hot. Some factor", "HSF", None),
        ("in the table", "see", None),
    ],
)
def test_a_long_form_is_the_fewest_words_with_the_letters_in_order(before, short_form, long_form):
    start = long_form_start(before, len(before), short_form)

    assert (None if start is None else before[start:]) == long_form


@pytest.fixture(scope="module")
def terminology():
    """`Cancer` is the parent of the entities that have its word, and `Syndrome` is not."""
    organs = "renal hepatic gastric ocular dermal".split()
    entities = {
        "cancer": ["Neoplasms", "Cancer"],
        "syndrome": ["Syndrome"],
        "fall": ["Tumble", "Fall"],
    }
    entities |= {name: [name.title()] for name in ("anemia", "asthma", "eczema", "gout", "vertigo")}
    for organ in organs:
        entities[organ] = {"id": organ, "name": f"{organ.title()} Cancer", "parent_ids": ["cancer"]}
    for number in range(12):
        entities[f"s{number}"] = [f"{random.Random(number).choice(organs)}{number} Syndrome"]
    return entities


TEXTS = ["They had anemia, asthma and eczema, or vertigo, in the fall."]


def test_a_common_word_is_a_mention_where_the_corpus_and_the_table_say_so(tmp_path, terminology):
    linker = linker_of(tmp_path, terminology, TEXTS)
    expected = (
        "[cancer|cancer] or [cancers|cancer] or [gout|gout], no syndrome or syndromes or fall"
    )

    assert marked(linker, unmarked(expected)) == expected


def test_a_capitalised_name_is_not_linked_in_lower_case_among_proper_names(tmp_path):
    entities = {name: [name] for name in ("Apple", "Uber", "Nokia", "Siemens", "Toshiba")}
    entities |= {f"p{i}": [f"Apple {name}"] for i, name in enumerate(["Pencil", "Music", "Vision"])}
    texts = ["We ate an apple at Nokia, an apple at Siemens and an apple at Toshiba."]
    expected = "an apple from [Apple|Apple], and uber from [Uber|Uber]"

    assert marked(linker_of(tmp_path, entities, texts), unmarked(expected)) == expected


def test_the_user_overrules_the_evidence(tmp_path, terminology):
    keys = {"always_link": ["syndrome", "Fall"], "never_link": ["Cancer", "anaemia"]}
    linker = linker_of(tmp_path, terminology, TEXTS, **keys)
    expected = (
        "[syndromes|syndrome], [fall|fall], [renal cancer|renal], no Cancer, cancers or anemia"
    )

    assert marked(linker, unmarked(expected)) == expected


def test_a_name_to_overrule_that_the_table_lacks_is_refused(tmp_path, terminology):
    with pytest.raises(
        TextmillError, match=r"always_link: no entity has the name or alias 'syndrom'"
    ):
        linker_of(tmp_path, terminology, TEXTS, always_link=["syndromes", "syndrom"])


def test_a_proper_name_inside_a_longer_one_is_not_an_encyclopedias_entity(tmp_path):
    entities = {"Q1": ["Pakistan"], "Q2": ["Maryland"], "Q3": ["Barack Obama"], "Q4": ["Ecuador"]}
    expected = (
        "the [Pakistan Navy|?] in [Pakistan|Q1], the [University of Maryland|?], and "
        "President [Barack Obama|Q3]"
    )

    linker = linker_of(tmp_path, entities)

    assert marked(linker, unmarked(expected)) == expected
    assert marked(linker, "an Ecuadorian port") == "an [Ecuadorian|Q4] port"
    assert linker.link_all(["at the University", "of Maryland"])[1][0].entity == "Q2"


@pytest.mark.parametrize(
    ("span", "entity"),
    [
        ("lithum batery", "battery"),
        ("screws, carriage, M8", "m8"),
        ("distribution unit for power", "unit"),
        ("quarterly revenue", None),
        ("?!", None),
    ],
)
def test_a_given_span_gets_the_nearest_names_or_none(catalogue, span, entity):
    [link] = catalogue.link(f"Cafe\u0301 {span}.", [(6, 6 + len(span))])

    assert link.text == span
    assert next(iter(link.candidates), None) == entity
    assert list(link.candidates.values()) == sorted(link.candidates.values(), reverse=True)
    assert sum(link.candidates.values()) <= 1


def test_a_given_abbreviation_is_ranked_by_its_long_form(catalogue):
    text = "The power distributing unit (PDU) is old. So is this PDU"

    assert catalogue.link(text, [(len(text) - 3, len(text))])[0].entity == "unit"


def test_a_span_outside_its_text_is_refused(catalogue):
    with pytest.raises(TextmillError, match="2 to 9 is no span"):
        catalogue.link("hinge", [(2, 9)])


def test_the_users_spans_without_entities_are_linked_in_the_corpus(tmp_path):
    (tmp_path / "spans.csv").write_text("document,start,end\ntext.jsonl,2,16\ntext.jsonl,21,26\n")
    mentions = {"path": str(tmp_path / "spans.csv"), "columns": {"entity": ""}}
    recipe = recipe_of(
        tmp_path, CATALOGUE, ["A lithium batery and xyzzy, hinge."], mentions=mentions
    )
    build(recipe)

    found = [(row["text"], row["entity"], row["kind"]) for row in rows(recipe, "mentions")]
    assert found == [("lithium batery", "battery", "alias"), ("xyzzy", None, "name")]


def test_trigram_similarity_is_the_cosine_of_tf_idf_vectors():
    names = ["hex bolt", "hex nut", "wing nut", "bolt cutter"]
    words = [[f" {word} " for word in name.split()] for name in names]
    sets = [{word[at : at + 3] for word in each for at in range(len(word) - 2)} for each in words]
    trigrams = sorted(set.union(*sets))
    has = np.array([[trigram in each for trigram in trigrams] for each in sets])
    expected = has * (1 + np.log((1 + len(names)) / (1 + has.sum(axis=0))))
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    plain = pa.array(names, pa.large_string())
    vectors = Trigrams(plain).vectors(plain)

    assert (vectors @ vectors.T).toarray() == pytest.approx(expected @ expected.T, abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_the_search_of_hashes_agrees_with_binary_search_however_they_lie(seed):
    rng = np.random.default_rng(seed)
    highest = [2**64 - 1, 50, 2**40][seed % 3]
    keys = np.sort(rng.integers(0, highest, [0, 1, 7, 3000, 3000, 3000][seed], np.uint64, True))
    queries = np.concatenate(
        [keys, keys + np.uint64(1), np.array([0, 2**63, 2**64 - 1], np.uint64)]
    )

    starts, ends = equal_ranges(keys, queries)

    assert starts.tolist() == np.searchsorted(keys, queries).tolist()
    assert ends.tolist() == np.searchsorted(keys, queries, "right").tolist()


def test_the_report_lists_frequent_names_that_are_never_linked(tmp_path):
    texts = [
        f"We sold a galvanised hinge to Globex Trading, in Order {n} of an order for a gasket."
        for n in range(3)
    ]
    page = build(recipe_of(tmp_path, CATALOGUE, texts)).report.read_text()
    section = page.partition("Names that the table may lack")[2].partition("</table>")[0]

    assert re.findall(r"<tr><td>(.*?)</td><td[^>]*>(\d+)</td><td>(.*?)</td>", section) == [
        ("galvanised hinge", "3", "Hinge"),
        ("Globex Trading", "3", ""),
    ]

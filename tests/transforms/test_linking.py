import json
import unicodedata
from itertools import pairwise

import pyarrow as pa
import pytest
import regex
from hypothesis import given, settings
from tokenizer_files import open_tokenizer, save_tokenizer
from tokenizers import AddedToken

from helpers import awkward_texts, build, manifest, rows, tokens_of, write_jsonl
from textmill.flows.commands.linking import open_linker
from textmill.schemas import TextmillError
from textmill.transforms.text.linking.matches.dates import find_dates
from textmill.transforms.text.linking.words.atoms import Atoms
from textmill.transforms.text.tokenizers.shards import shard_tokens
from textmill.transforms.text.words.orthography import OPTIONAL, STRESS_MARKS

ENTITIES = """id,name,aliases,type,description
was,WAS,WASP,gene,
ny,New York,NYC,city,
nyt,New York Times,,paper,
york,York,,city,
planet,Mercury,,planet,the planet with the closest orbit around the sun
metal,Mercury,quicksilver,element,toxic liquid metal in thermometers
cpp,C++,,language,
will,Will,,robot,
zurich,Zürich,,city,
china,中国,,country,
pku,北京大学,北大,university,
seven,7,,film,
"""


def recipe_of(folder, texts, entities=ENTITIES, **knowledge):
    (folder / "entities.csv").write_text(entities, "utf-8")
    corpus = {"sources": [str(write_jsonl(folder / "text.jsonl", texts))], "validation": 0}
    knowledge = {"entities": str(folder / "entities.csv"), **knowledge}
    return {"workspace": str(folder / "workspace"), "corpus": corpus, "knowledge": knowledge}


def linker_of(folder, texts=("Some text of York.",), **keys):
    recipe = recipe_of(folder, texts, **keys)
    build(recipe)
    return open_linker(recipe["workspace"])


def linked(linker, text):
    return [(link.text, link.entity) for link in linker.link(text) if link.entity]


@pytest.fixture(scope="module")
def linker(tmp_path_factory):
    return linker_of(tmp_path_factory.mktemp("linker"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "The New York Times left New York for York.",
            [("New York Times", "nyt"), ("New York", "ny"), ("York", "york")],
        ),
        ("Yorkshire, NewYork and my_York", []),
        ("in New\nYork's parks", [("New\nYork", "ny")]),
        ("all is New\n\nYork is old", [("York", "york")]),
        ("It was there. Was it? The WAS gene is.", [("WAS", "was")]),
        ("IT WAS GREAT", []),
        ("Will it rain? We will ask Will.", [("Will", "will")]),
        (
            "QUICKSILVER and Quicksilver, nyc and wasp",
            [("QUICKSILVER", "metal"), ("Quicksilver", "metal")],
        ),
        ("in C++, not C or 7", [("C++", "cpp")]),
        (
            "😀 İİ é\u0301 ß to Zu\u0308rich and ZÜRICH",
            [("Zu\u0308rich", "zurich"), ("ZÜRICH", "zurich")],
        ),
        ("中国是发展中国家\uff0c他在北京大学读书。", [("中国", "china"), ("北京大学", "pku")]),
        ("Mercury has a short orbit of the sun.", [("Mercury", "planet")]),
        ("Old thermometers hold Mercury, a toxic metal.", [("Mercury", "metal")]),
        ("We spoke of Mercury.", []),
        ("We spoke of Mercury, or quicksilver.", [("Mercury", "metal"), ("quicksilver", "metal")]),
        ("", []),
    ],
)
def test_what_is_linked(linker, text, expected):
    assert linked(linker, text) == expected


def test_an_unsure_mention_keeps_its_candidates(linker):
    [link] = linker.link("We spoke of Mercury.")

    assert (link.kind, link.entity) == ("unsure", None)
    assert link.candidates == {"planet": 0.5, "metal": 0.5}


@settings(max_examples=40)
@given(awkward_texts)
def test_mentions_are_in_order_and_cover_their_text(linker, pieces):
    text = " NYC, ".join(pieces)
    links = linker.link(text)

    assert [link.text for link in links] == [
        text[link.char_start : link.char_end] for link in links
    ]
    assert all(a.char_end <= b.char_start for a, b in pairwise(links))
    assert sum(link.entity == "ny" for link in links) == max(0, len(pieces) - 1)


@given(awkward_texts)
def test_atoms_leave_out_only_white_space_and_optional_characters(texts):
    atoms, joined = Atoms.of(pa.array(texts, pa.large_string())), "".join(texts)
    found = "".join(joined[a:b] for a, b in zip(atoms.start, atoms.end, strict=True))

    def essential(text):
        return regex.sub(rf"[\s\x1c-\x1f\u200b{STRESS_MARKS}]|{OPTIONAL}", "", text, flags=regex.V1)

    assert essential(found) == essential(joined)
    assert not any(map(str.isspace, found))


@pytest.mark.parametrize(
    ("text", "dates"),
    [
        ("born 12 March 1815 in", ["12 March 1815"]),
        ("on March 3rd, 1999, and in Sept. 2001.", ["March 3rd, 1999", "Sept. 2001"]),
        ("2024-02-29 or 29.02.2024", ["2024-02-29", "29.02.2024"]),
        (
            "the 1990s, 1914-1918, the 5th century BC, 44 BC",
            ["1990s", "1914", "1918", "5th century BC", "44 BC"],
        ),
        ("于1949年10月1日成立", ["1949年10月1日"]),
        ("$1999, 3.1415, 1500.25, 12 may go, 19999, v2020", []),
    ],
)
def test_dates(text, dates):
    found = find_dates(Atoms.of(pa.array([text])))

    assert [text[a:b] for a, b in zip(found.start, found.end, strict=True)] == dates


@pytest.mark.slow
def test_the_case_settings(tmp_path):
    assert linked(linker_of(tmp_path, case="ignore"), "it was in nyc") == [("nyc", "ny")]
    assert linked(linker_of(tmp_path, case="exact"), "in ZÜRICH, Zürich") == [("Zürich", "zurich")]


@pytest.mark.slow
def test_aliases_that_are_never_linked_are_reported(tmp_path):
    recipe = recipe_of(tmp_path, ["Nothing here."])
    build(recipe)
    stage = manifest(recipe, "mentions")

    assert stage.counters["aliases_never_linked"] == 1
    assert "a number, a common word or very long, such as '7'" in stage.notes[0]
    assert "No entity was found" in stage.notes[1]


def dump(folder, pages):
    def page(number, title, text):
        target = regex.match(r"#REDIRECT \[\[(.*)]]", text)
        redirect = f'<redirect title="{target[1]}"/>' if target else ""
        return (
            f"<page><title>{title}</title><ns>0</ns><id>{number}</id>{redirect}"
            f"<revision><text>{text}</text></revision></page>\n"
        )

    body = "".join(page(number, *each) for number, each in enumerate(pages.items()))
    (folder / "wiki.xml").write_text(f"<mediawiki>\n{body}</mediawiki>", "utf-8")
    return str(folder / "wiki.xml")


@pytest.mark.slow
def test_a_wiki_teaches_priors_and_which_words_are_links(tmp_path):
    pages = {f"Trip {n}": f"Day {n} in [[Paris]] was a journey." for n in range(8)}
    pages |= {
        "Ranch": "A [[Voyage|journey]] to [[Paris, Texas|Paris]].",
        "Lutetia": "#REDIRECT [[Paris]]",
    }
    pages |= {"Ruins": "In [[Lutetia|the old town]] and again the old town."}
    corpus = {"sources": [dump(tmp_path, pages)], "validation": 0}
    recipe = {"workspace": str(tmp_path / "w"), "corpus": corpus, "knowledge": {"wiki": True}}
    build(recipe)

    lutetia, paris = open_linker(recipe["workspace"]).link("A journey to Lutetia or to Paris")

    assert lutetia.entity == paris.entity == "Paris"
    # Paris has eight links and its own name.
    assert paris.candidates == pytest.approx({"Paris": 9 / 10, "Paris, Texas": 1 / 10})
    assert [(row["entity"], row["kind"]) for row in rows(recipe, "mentions")[-2:]] == [
        ("Paris", "link"),
        ("Paris", "alias"),
    ]


@pytest.mark.slow
def test_held_out_links_teach_nothing(tmp_path):
    held = tmp_path / "held"
    held.mkdir()
    sources = [dump(tmp_path, {"Trip": "We saw [[Paris]]."})]
    corpus = {"sources": sources, "validation": [dump(held, {"Song": "Oh [[Paris|Paname]]!"})]}
    knowledge = {"entities": sources}
    recipe = {"workspace": str(tmp_path / "w"), "corpus": corpus, "knowledge": knowledge}
    build(recipe)

    assert linked(open_linker(recipe["workspace"]), "to Paname, to Paris") == [("Paris", "Paris")]


def with_claims(folder, *claims, **knowledge):
    texts = {"a": "Cafe\u0301s of Gotham and of York.", "b": "Gotham is not York."}
    (folder / "given.csv").write_text("\n".join(["document,start,end,entity,text", *claims]))
    recipe = recipe_of(folder, [], mentions=str(folder / "given.csv"), **knowledge)
    lines = (json.dumps({"id": id, "text": text}) for id, text in texts.items())
    (folder / "text.jsonl").write_text("\n".join(lines))
    build(recipe)
    return recipe, [
        (row["document"], row["text"], row["entity"]) for row in rows(recipe, "mentions")
    ]


def test_the_users_own_mentions_are_taken_and_learned_from(tmp_path):
    recipe, found = with_claims(tmp_path, "a,10,16,ny,Gotham", "gone,0,4,ny,")

    assert found == [("a", "Gotham", "ny"), ("b", "Gotham", "ny"), ("b", "York", "york")]
    assert manifest(recipe, "mentions").counters["mentions_of_unknown_documents"] == 1
    assert with_claims(tmp_path, "a,9,15,unknown,", match="none")[1] == [("a", "Gotham", None)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ("a,9,99,ny,", "line 2: the mention ends at 99"),
        ("a,9,15,ny,Boston", "'Boston' is nowhere near"),
        ("a,5,5,ny,", "no range of characters"),
        ("z,0,4,ny,", "names no document of the corpus"),
    ],
)
def test_faulty_mentions_are_refused(tmp_path, claim, message):
    with pytest.raises(TextmillError, match=message):
        with_claims(tmp_path, claim)


def test_text_without_a_knowledge_base_is_refused(corpus_of):
    with pytest.raises(TextmillError, match="no entities to link"):
        build(corpus_of(["Plain text."], models={"e": {"method": "wklm"}}))


@pytest.mark.slow
def test_shards_carry_mentions_in_token_positions(tmp_path):
    texts = [f"😀 {n} İß Zu\u0308rich,  «New York Times»\n在中国。" for n in range(30)]
    recipe = recipe_of(tmp_path, ["", *texts]) | {"tokenizer": {"size": 280}}
    build(recipe | {"models": {"e": {"method": "wklm"}}}, stage="shards")
    [shard], tokens = manifest(recipe, "shards").parts, tokens_of(recipe)

    ids, placed = shard_tokens(shard.table("shard")), shard.table("mentions").to_pylist()
    spelled = [tokens.spell(ids[m["token_start"] : m["token_end"]].tolist()) for m in placed]

    expected = [unicodedata.normalize("NFC", row["text"]) for row in rows(recipe, "mentions")]
    assert [text.strip() for text in spelled] == expected
    assert expected[:2] == ["Zürich", "New York Times"]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama-2-older-generic"])
def test_mentions_are_placed_where_a_tokenizer_reads_across_spaces(tmp_path, family):
    folder = save_tokenizer(family, tmp_path / "start", [AddedToken("heart attack")])
    texts = [f"{n} heart attack in New York Times , heart attack" for n in range(3)]
    recipe = recipe_of(tmp_path, texts) | {"tokenizer": {"pretrained": str(folder)}}
    build(recipe | {"models": {"e": {"method": "wklm"}}}, stage="shards")
    [shard], tokens = manifest(recipe, "shards").parts, open_tokenizer(folder)

    ids, placed = shard_tokens(shard.table("shard")), shard.table("mentions").to_pylist()
    spelled = [tokens.spell(ids[m["token_start"] : m["token_end"]].tolist()) for m in placed]

    assert [text.strip() for text in spelled] == ["New York Times"] * 3


@pytest.mark.slow
def test_a_mention_that_shares_a_token_with_other_letters_is_left_out_and_counted(tmp_path):
    texts = [f"{n} 他在中国 York" for n in range(30)]
    recipe = recipe_of(tmp_path, texts) | {"tokenizer": {"size": 300}}
    build(recipe | {"models": {"e": {"method": "wklm"}}}, stage="shards")
    shards = manifest(recipe, "shards")

    assert shards.counters["mentions"] == shards.counters["mentions_without_own_tokens"] == 30
    assert "share a token" in shards.notes[0]


@pytest.mark.slow
def test_given_mentions_name_files_by_enough_of_their_paths(tmp_path):
    recipe = recipe_of(tmp_path, [], mentions=str(tmp_path / "given.csv"))
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.md").write_text(f"Gotham, {folder}")
    recipe["corpus"]["sources"] = [str(tmp_path / folder) for folder in "ab"]
    (tmp_path / "given.csv").write_text("document,start,end,entity\n1.md,0,6,ny")
    with pytest.raises(TextmillError, match=r"2 documents are called '1\.md'.*ids\.$"):
        build(recipe)

    (tmp_path / "given.csv").write_text("document,start,end,entity\na/1.md,0,6,ny\nb/1.md,0,6,NY")
    build(recipe)

    assert [row["entity"] for row in rows(recipe, "mentions")] == ["ny", None]
    assert "line 3: 'NY'" in manifest(recipe, "mentions").notes[0]


@pytest.mark.slow
def test_a_tagger_marks_the_names_that_the_base_lacks(tmp_path):
    text = "Volunteers from Greenpeace met in York, and in Yorkshire Dales."
    recipe = recipe_of(tmp_path, [text], tagger="dslim/bert-base-NER")
    build(recipe)

    assert [(row["text"], row["kind"]) for row in rows(recipe, "mentions")] == [
        ("Greenpeace", "name"),
        ("York", "alias"),
        ("Yorkshire Dales", "name"),
    ]


OURS = "id,name,aliases\n1,search,\n2,target,\n3,Bob Stone,Bob\n4,Kettle,\n5,Atlas,the North\n"
ON_OURS = "We asked Bob about search, target, the North, a kettle and the Atlas Team."


@pytest.mark.slow
@pytest.mark.parametrize(("count", "name"), [(0, ""), (5005, "Zq{}x"), (50, "zq{}x")])
def test_other_entities_change_no_link(tmp_path, count, name):
    others = "".join(f"x{n},{name.format(n)},\n" for n in range(count))

    found = linked(linker_of(tmp_path, entities=OURS + others), ON_OURS)

    assert [entity for _, entity in found] == ["3", "1", "2", "5", "4", "5"]


@pytest.mark.slow
def test_an_encyclopedias_entities_are_not_linked_by_common_words(tmp_path):
    table = "id,name,page\nQ1,search,\nb,target,Target\nc,payments,\n"

    def found(**knowledge):
        linker = linker_of(tmp_path, entities=table, **knowledge)
        return [text for text, _ in linked(linker, "on search, target and payments")]

    assert found() == ["payments"]
    assert found(scope="domain") == ["search", "target", "payments"]
    assert found(scope="general") == []


@pytest.mark.slow
def test_the_linker_does_not_depend_on_where_partitions_end(tmp_path):
    texts = [f"Toxic metal {n}, or the orbit of sun {n * n}." for n in range(1500)]
    recipe = recipe_of(tmp_path, texts)
    build(recipe)
    whole = manifest(recipe, "mentions").parts[0].files["profiles"].checksum
    recipe["workspace"] += "-of-two"
    recipe["corpus"]["sources"] = [
        {"path": str(write_jsonl(tmp_path / f"{n}.jsonl", texts[n::2])), "weight": 1}
        for n in (0, 1)
    ]
    build(recipe)

    linker, *partitions = manifest(recipe, "mentions").parts
    assert (len(partitions), linker.files["profiles"].checksum) == (2, whole)


@pytest.mark.slow
def test_given_mentions_take_the_prefix_of_their_table(tmp_path):
    recipe = recipe_of(tmp_path, [], mentions=str(tmp_path / "given.csv"))
    (tmp_path / "text.jsonl").write_text('{"id": "a", "text": "Gotham sleeps."}')
    (tmp_path / "given.csv").write_text("document,start,end,entity\na,0,6,ny\n")
    tables = recipe["knowledge"]
    tables["entities"] = {"path": tables["entities"], "id_prefix": "geo:"}
    with pytest.raises(TextmillError, match="'ny', which may mean 'geo:ny'"):
        build(recipe)

    tables["mentions"] = {"path": tables["mentions"], "id_prefix": "geo:"}
    build(recipe)

    assert [row["entity"] for row in rows(recipe, "mentions")] == ["geo:ny"]

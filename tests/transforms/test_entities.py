import bz2
import json

import pytest

from helpers import build, manifest, rows
from textmill.schemas import TextmillError
from textmill.schemas.config.knowledge import Knowledge
from textmill.schemas.workspace.artifacts import Manifest
from textmill.transforms import ReadEntities, Store
from textmill.transforms.engine.pool import Pool
from textmill.transforms.text.knowledge.base import KnowledgeBase


@pytest.fixture
def read(tmp_path):
    """Runs the stage alone on the given texts, and returns its entities and its manifest."""

    def read(entities=None, triples=None, name="entities.csv", **table):
        keys = {}
        if entities:
            content = entities.encode() if isinstance(entities, str) else entities
            (tmp_path / name).write_bytes(content)
            keys["entities"] = {"path": str(tmp_path / name), **table}
        if triples:
            (tmp_path / "triples").write_text(triples, "utf-8")
            keys["triples"] = str(tmp_path / "triples")
        parts = Pool(1).run(ReadEntities(Knowledge(**keys), Store(tmp_path / "store")))
        base = KnowledgeBase(parts[0])
        entities = base.take(range(len(base)), "id", "name", "aliases", "type", "description")
        return entities.to_pylist(), Manifest("entities", "", {}, {}, parts)

    return read


def named_triples(stage):
    base = KnowledgeBase(stage.parts[0])
    ids = base.take(range(len(base)), "id")["id"].to_pylist()
    return [(ids[h], base.relations[r], ids[t]) for h, r, t in base.triples().tolist()]


TWO_ENTITIES = [
    {
        "id": "007",
        "name": "NA",
        "aliases": ["North America", "N, A"],
        "type": "place",
        "description": "",
    },
    {"id": "b", "name": "Bern", "aliases": [], "type": "", "description": 'a "city"'},
]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.csv",
            "id,name,aliases,type,description\n"
            '007,NA,"North America|N, A",place,\nb,Bern,,,"a ""city"""\n',
        ),
        (
            "a.csv",
            "\ufeffID;Name;Aliases;Type;Description\r\n"
            '007;NA;North America | N, A;place;\r\nb;Bern;;;"a ""city"""',
        ),
        (
            "a.tsv",
            "name\tid\ttype\taliases\tdescription\n"
            'NA\t007\tplace\tNorth America|N, A\t\nBern\tb\t\t\ta "city"\n',
        ),
        ("a.jsonl", "\n".join(map(json.dumps, TWO_ENTITIES))),
        ("a.json", json.dumps(TWO_ENTITIES, indent=1)),
    ],
)
def test_every_format_gives_the_same_entities(read, name, text):
    assert read(text, name=name)[0] == TWO_ENTITIES


def test_rows_with_one_id_are_merged(read):
    entity_rows, _ = read(
        "id,name,aliases,type\n1,Bern,Berne,city\n2,Basel,,\n1,Berna,Berne|Bern,capital\n"
    )

    assert [(row["id"], row["name"], row["aliases"], row["type"]) for row in entity_rows] == [
        ("1", "Bern", ["Berne", "Berna"], "city|capital"),
        ("2", "Basel", [], ""),
    ]


def test_other_columns_can_be_mapped_and_the_error_says_how(read):
    table = "sku,product,price\nk1,Kettle,4\n"
    with pytest.raises(TextmillError, match=r"no column 'id'.*sku, product, price.*columns"):
        read(table)

    entity_rows, stage = read(table, columns={"id": "sku", "name": "product"})

    assert [(row["id"], row["name"]) for row in entity_rows] == [("k1", "Kettle")]
    assert "not read: price" in stage.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,name\n1,Bern\n,Basel\n", "line 3: this entity has no id"),
        ("id,name\n1,Bern\n2,Basel\n3,Washington, D.C.\n", "line 4: this row has 3 cells"),
        ('{"id": 1, "name": "Bern"}\n{"id": 2\n', "line 2"),
        ("id,name\n", "has no entities"),
    ],
)
def test_a_fault_names_its_line(read, text, message):
    with pytest.raises(TextmillError, match=message):
        read(text)


def test_triples_with_unknown_ends_are_counted_and_reported(read):
    _, stage = read("id,name\n1,Bern\n2,Aare\n", "2\tflows by\t1\n2\tflows by\t9\nAare\tin\tBern\n")

    assert named_triples(stage) == [("2", "flows by", "1"), ("2", "in", "1")]
    assert stage.counters["triples_with_unknown_ends"] == 1
    assert "1 of 3 triples" in stage.notes[0]
    assert "line 2: '9'" in stage.notes[0]


@pytest.mark.parametrize(
    "text",
    ['["1", "on", 2]', '[["1", "on", 2]]', "tail,relation,head\n2,on,1", "1 on 2", "1\ton\t2\r\n"],
)
def test_every_form_of_triples(read, text):
    assert named_triples(read("id,name\n1,Bern\n2,Aare\n", text)[1]) == [("1", "on", "2")]


def test_a_header_of_triples_is_never_taken_for_one(read):
    assert named_triples(read(triples="entity1,entity2,relation\na,b,on")[1]) == [("a", "on", "b")]
    with pytest.raises(TextmillError, match="no column 'head'"):
        read(triples="left,right,relation\na,b,on")


def test_triples_that_are_listed_as_held_out_stay_so(tmp_path):
    graph = tmp_path / "graph"
    graph.mkdir()
    (graph / "train.tsv").write_text("a\ton\tb\n")
    (graph / "test.tsv").write_text("b\ton\tc\n")
    files = [{"path": str(graph / "test.tsv"), "split": "test"}, str(graph)]
    build(recipe := {"workspace": str(tmp_path / "w"), "knowledge": {"triples": files}})

    assert named_triples(manifest(recipe, "entities")) == [("a", "on", "b")]


def test_aliases_in_other_forms_are_read_or_remarked_on(read):
    late = [{"id": n, "name": "A"} for n in range(3000)] + [
        {"id": "z", "name": "Z", "synonyms": "Y"}
    ]

    assert read("\n".join(map(json.dumps, late)), name="a.jsonl")[0][-1]["aliases"] == ["Y"]
    assert read("id,name,aliases\n1,A,\"['B', 'C']\"\n2,D,[]")[0][0]["aliases"] == ["B", "C"]
    assert "only | divides" in read("id,name,aliases\n1,A,B; C")[1].notes[0]


def test_n_triples_bring_labels_and_facts(read):
    label = "<http://www.w3.org/2000/01/rdf-schema#label>"
    entity_rows, stage = read(
        triples=f'<http://x.org/B> {label} "B\\u00e2le"@fr .\n'
        f'<http://x.org/B> {label} "Basel"@en .\n'
        "# a comment\n<http://x.org/B> <http://x.org/on> <http://x.org/The_Rhine> .\n"
    )

    assert [row["name"] for row in entity_rows] == ["Basel", "The Rhine"]
    assert len(named_triples(stage)) == 1


def test_added_rows_leave_the_numbers_as_they_were(read):
    before, _ = read("id,name\nz,Zug\na,Aarau\n")
    after, _ = read("id,name\nz,Zug\na,Aarau\nb,Bern\n")

    assert after[:2] == before
    assert len(after) == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wikidata-2019-sample", "wikidata-early-head"])
def test_wikidata_dumps(read, data, name):
    dump = (data / f"knowledge/wikidata/{name}.json.bz2").read_bytes()
    lines = (line.rstrip(b",") for line in bz2.decompress(dump).splitlines())
    items = [
        item for line in lines if len(line) > 2 and (item := json.loads(line))["type"] == "item"
    ]
    labels = {i["id"]: i["labels"]["en"]["value"] for i in items if "en" in (i.get("labels") or {})}

    entity_rows, _ = read(dump, name="dump.json.bz2")

    assert {row["id"]: row["name"] for row in entity_rows} == labels


PEOPLE = "id,name\n1,Ann Lee\n2,Bob Stone\n"
PRODUCTS = "id,name\n1,Widget\n2,Gizmo Max\n"


@pytest.fixture
def combine(tmp_path, monkeypatch):
    """Writes files by their names, and reads those that the `knowledge` names."""
    monkeypatch.chdir(tmp_path)

    def combine(files, **knowledge):
        for name, text in files.items():
            (tmp_path / name).write_text(text, "utf-8")
        build(recipe := {"workspace": "w", "knowledge": knowledge})
        names = {row["id"]: [row["name"], *row["aliases"]] for row in rows(recipe, "entities")}
        return names, manifest(recipe, "entities")

    return combine


@pytest.mark.parametrize("entities", [["a.csv", "b.csv"], "*.csv"])
def test_one_id_with_different_names_in_two_tables_is_refused(combine, entities):
    message = r"'1' is 'Ann Lee' in .*a\.csv, and 'Widget' in .*b\.csv.*id_prefix.*synonyms"
    with pytest.raises(TextmillError, match=message):
        combine({"a.csv": PEOPLE, "b.csv": PRODUCTS}, entities=entities)


def test_tables_of_the_same_entities_are_merged(combine):
    more = "id,name,aliases\n1,ANN  LEE,Annie\n2,Robert Stone,Bob Stone\n1,,Lee\n"
    files = {"a.csv": PEOPLE, "b.csv": more, "c.csv": "id,name\n2,Bobby\n"}

    names, _ = combine(files, entities=["a.csv", "b.csv", {"path": "c.csv", "synonyms": True}])

    assert names == {
        "1": ["Ann Lee", "ANN  LEE", "Annie", "Lee"],
        "2": ["Bob Stone", "Robert Stone", "Bobby"],
    }


def test_several_names_within_one_table_are_remarked_on(read):
    assert "'1', which is 'Ann Lee' and 'Widget'" in read(PEOPLE + "1,Widget\n")[1].notes[0]


def test_a_prefix_keeps_a_tables_ids_apart_and_triples_must_say_whose_they_have(combine):
    files = {"a.csv": PEOPLE, "b.csv": PRODUCTS, "t.tsv": "1\tsells\t2\n", "u.tsv": "p2\tin\tp1\n"}
    entities = ["*.csv", {"path": "b.csv", "id_prefix": "p"}]
    with pytest.raises(TextmillError, match=r"t\.tsv has the id '1', which may mean 'p1'"):
        combine(files, entities=entities, triples="t.tsv")

    triples = [{"path": "t.tsv", "id_prefix": {"tail": "p"}}, "u.tsv"]
    names, stage = combine(files, entities=entities, triples=triples)

    assert names == {"1": ["Ann Lee"], "2": ["Bob Stone"], "p1": ["Widget"], "p2": ["Gizmo Max"]}
    assert named_triples(stage) == [("1", "sells", "p2"), ("p2", "in", "p1")]


def test_one_file_may_be_listed_for_several_of_its_columns(combine):
    entities = [
        {"path": "a.csv", "columns": {"id": n, "name": f"{n}_name"}} for n in ("who", "sku")
    ]

    names, _ = combine({"a.csv": "who,who_name,sku,sku_name\n1,Ann,k,Kettle\n"}, entities=entities)

    assert names == {"1": ["Ann"], "k": ["Kettle"]}


def test_blank_nodes_of_two_files_are_not_one_entity(combine):
    files = {f"{n}.nt": f"_:b0 <http://x.org/in> <http://x.org/{n}> .\n" for n in "ab"}
    with pytest.raises(TextmillError, match="both have the blank node _:b0"):
        combine(files, triples="*.nt")

    names, _ = combine(files, triples=["a.nt", {"path": "b.nt", "id_prefix": "b"}])

    assert list(names) == ["_:b0", "http://x.org/a", "b_:b0", "http://x.org/b"]


def test_an_iri_is_not_taken_for_another_that_ends_alike(read):
    ends = ["http://x.org/product/7", "https://x.org/person/7", "7"]
    triples = "".join(f"http://x.org/Q1\t{n}\t{end}\n" for n, end in enumerate(ends))

    _, stage = read("id,name\nhttp://x.org/person/7,Ann\nQ1,Bern\n", triples)

    assert named_triples(stage) == [("Q1", n, "http://x.org/person/7") for n in "12"]


def test_markdown_fences_are_no_rows(read):
    entity_rows, stage = read(f"Here it is:\n\n```csv\n{PEOPLE}```\n", "```\n1\tknows\t2\n```")

    assert [row["id"] for row in entity_rows] == ["1", "2"]
    assert named_triples(stage) == [("1", "knows", "2")]
    with pytest.raises(TextmillError, match="line 6: the table ends at the Markdown fence"):
        read(f"```csv\n{PEOPLE}```\nAnything else?\n")

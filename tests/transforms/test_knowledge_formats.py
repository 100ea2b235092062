"""One knowledge base, saved in several ways, gives the same entities."""

import json
import random
from posixpath import basename

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from textmill.schemas import TextmillError
from textmill.schemas.arrow import knowledge_tables as tables
from textmill.schemas.config.knowledge import KnowledgeTable
from textmill.transforms.text.knowledge.items import Entity, Statement
from textmill.transforms.text.knowledge.merging import merge_rows
from textmill.transforms.text.knowledge.reading import read_items
from textmill.transforms.text.knowledge.records import KnowledgeFile


@pytest.fixture
def read(tmp_path):
    def read(name, content=None, language="en", key="entities", **table):
        """Entities by the end of their ids, and triples."""
        if content is not None:
            (tmp_path / name).write_text(content, "utf-8")
        with KnowledgeFile(key, KnowledgeTable(path=str(tmp_path / name), **table)) as file:
            items = list(read_items(file, language))
        rows = [item for item in items if isinstance(item, Entity)]
        ids = [*dict.fromkeys(row.id for row in rows)]
        table = pa.Table.from_pylist([row._asdict() for row in rows], tables.ENTITIES)
        merged = merge_rows(table, np.array([ids.index(row.id) for row in rows], np.int32))
        entities = zip(*(column.to_pylist() for column in merged), strict=True)
        triples = {tuple(map(basename, item[:3])) for item in items if isinstance(item, Statement)}
        return {basename(id): rest for id, *rest in entities}, triples

    return read


RIVERS = {"r1": ["Aare", ["Aar", "l'Arole"], "", "", ""], "r2": ["Reuss", [], "", "", ""]}, set()


@pytest.mark.parametrize(
    ("some", "none"),
    [
        ("['Aar'\n \"l'Arole\"]", "[]"),
        ("array(['Aar', \"l'Arole\"], dtype=object)", "array([], dtype=object)"),
        ('c("Aar", "l\'Arole")', "character(0)"),
        ("{Aar,l'Arole}", "{}"),
    ],
)
def test_aliases_as_other_tools_print_them(read, some, none):
    quoted = some.replace('"', '""')

    assert read("a.csv", f'id,name,aliases\nr1,Aare,"{quoted}"\nr2,Reuss,"{none}"\n') == RIVERS


def test_shortened_aliases_are_refused(read):
    with pytest.raises(TextmillError, match=r"a\.csv, line 2: the list .* was cut short"):
        read("a.csv", "id,name,aliases\nr1,Aare,['a' 'b' ... 'z']\n")


@pytest.mark.parametrize(
    ("top", "table"),
    [
        (
            "# Rivers\n#\n# Code\tRiver\tOther\n#\n",
            {"columns": {"id": "Code", "name": "River", "aliases": "Other"}},
        ),
        ("id\tname\ttype\nid\tname\taliases\n", {"header": 2}),
        ("", {"header": 0, "columns": {"id": 1, "name": 2, "aliases": 3}}),
        ("# Rivers\n", {"columns": {"id": 1, "name": 2, "aliases": 3}}),
        ("a\tb\tc\n", {"header": 1, "columns": {"id": 1, "name": 2, "aliases": 3}}),
    ],
)
def test_a_header_is_found_or_set_as_a_corpuss_is(read, top, table):
    assert read("a.tsv", f"{top}r1\tAare\tAar|l'Arole\nr2\tReuss\t\n", **table) == RIVERS


def test_entities_may_be_in_parquet(read, tmp_path):
    columns = {"id": ["r1", "r2"], "name": ["Aare", "Reuss"], "aliases": [["Aar", "l'Arole"], None]}
    pa.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")

    assert read("a.parquet") == RIVERS


@pytest.mark.parametrize("gap", [" ", "\t", ","])
def test_triples_may_have_comments_and_hashtags(read, gap):
    content = "# Some facts of ours\n#joy is mood\n# More\nb is c\n".replace(
        " is ", f"{gap}is{gap}"
    )

    assert read("t", content, key="triples")[1] == {("#joy", "is", "mood"), ("b", "is", "c")}


WD, LABEL = "http://www.wikidata.org/", "<http://www.w3.org/2000/01/rdf-schema#label>"
LITERALS = {
    "labels": LABEL,
    "aliases": "<http://www.w3.org/2004/02/skos/core#altLabel>",
    "descriptions": "<http://schema.org/description>",
}


def wikidata(seed):
    """Random items as JSON, and as the lines of a dump of N-Triples."""
    chance, items = random.Random(seed), []
    lines = [f'<{WD}entity/P31> {LABEL} "instance of"@en .']
    for id in (f"Q{number}" for number in range(1, 30)):
        item, iri = {"type": "item", "id": id}, f"<{WD}entity/{id}>"
        kind = "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>"
        lines += [
            f"<{WD}wiki/Special:EntityData/{id}> <http://schema.org/about> {iri} .",
            f"{iri} {kind} <http://wikiba.se/ontology#Item> .",
            f"{iri} <{WD}prop/direct/P856> <http://a.example/{id}> .",
            f"{iri} <{WD}prop/P31> <{WD}entity/statement/{id}-1> .",
        ]
        for field, predicate in LITERALS.items():
            codes = chance.sample(["en", "en-gb", "mul", "nb", "de"], 2)
            item[field] = {c: {"language": c, "value": f"{id} {field} {c}"} for c in codes}
            lines += [f'{iri} {predicate} "{id} {field} {c}"@{c} .' for c in codes]
        item["aliases"] = {code: [alias] for code, alias in item["aliases"].items()}
        value = {"entity-type": "item", "id": f"Q{chance.randint(1, 29)}"}
        item["claims"] = {"P31": [{"mainsnak": {"datavalue": {"value": value}}}]}
        lines.append(f"{iri} <{WD}prop/direct/P31> <{WD}entity/{value['id']}> .")
        item["sitelinks"] = {f"{site}wiki": {"title": f"{site} ø {id}"} for site in ("en", "no")}
        for site in ("en", "no"):
            page = f"<https://{site}.wikipedia.org/wiki/{site}_%C3%B8_{id}>"
            about = f"{page} <http://schema.org/about> {iri} ."
            lines.append(f'{about}\n{page} <http://schema.org/name> "{site} ø {id}"@{site} .')
        items.append(item)
    return items, lines


@pytest.mark.parametrize("language", ["en", "nb", "en-GB"])
@pytest.mark.parametrize("seed", range(3))
def test_wikidatas_json_and_n_triples_agree(read, seed, language):
    items, lines = wikidata(seed)
    entities, triples = read("a.json", "\n".join(map(json.dumps, items)), language)

    found, facts = read("a.nt", "\n".join(lines), language)
    shuffled, _ = read("b.nt", "\n".join(random.Random(seed).sample(lines, len(lines))), language)

    assert 5 < len(entities) < len(items)
    assert all(entity[-1] for entity in entities.values())
    assert (found, {fact for fact in facts if fact[0] in found}) == (entities, triples)
    assert {id: row[0] for id, row in shuffled.items()} == {id: row[0] for id, row in found.items()}


@pytest.mark.parametrize("indent", [None, 2])
def test_an_answer_of_wikidatas_api_reads_as_a_dump(read, indent):
    items, _ = wikidata(0)
    answer = {"entities": {item["id"]: item for item in items}, "success": 1}

    expected = read("a.json", "\n".join(map(json.dumps, items)))

    assert read("b.json", json.dumps(answer, indent=indent)) == expected
    assert read("c.json", json.dumps(items, indent=indent)) == expected


def test_the_language_itself_names_an_entity_before_its_regions_and_mul(read):
    names = ['"Aar"@mul', '"Arole"@fr', '"The Aare"@en-US', '"Aare"@en']
    content = "".join(f"<http://x.org/r1> {LABEL} {name} .\n" for name in names)

    assert read("a.nt", content)[0]["r1"][:2] == ["Aare", ["Aar", "The Aare"]]

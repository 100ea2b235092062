"""One terminology gives the same knowledge base as a table, as OBO, as OWL and as SKOS."""

import gzip
import random
import re
from itertools import count

import pyarrow as pa
import pyoxigraph as ox
import pytest
from document_files import workbook_of

from helpers import build, manifest, rows
from textmill.schemas import TextmillError
from textmill.schemas.config.knowledge import Knowledge
from textmill.schemas.config.refresh import KeptIds
from textmill.trainers.knowledge.bundling import bundle_knowledge, bundled_part
from textmill.transforms import ReadEntities, Store
from textmill.transforms.engine.pool import Pool
from textmill.transforms.text.knowledge.base import PARENT, KnowledgeBase


@pytest.fixture
def read(tmp_path):
    folders = (tmp_path / str(number) for number in count())

    def read(name, content=None, triples=None, language="en", kept=None, **table):
        folder = next(folders)
        folder.mkdir()
        if content is not None:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        keys = {"entities": {"path": str(folder / name), **table}, "language": language}
        if triples:
            (folder / "triples.tsv").write_text(triples)
            keys["triples"] = str(folder / "triples.tsv")
        stage = ReadEntities(Knowledge(**keys), Store(folder / "store"), kept=kept)
        return KnowledgeBase(Pool(1).run(stage)[0])

    return read


def ids_of(base):
    """Each id as OBO writes it."""
    ids = base.take(range(len(base)), "id")["id"].to_pylist()
    return [id.rpartition("/")[2].replace("_", ":") for id in ids]


def terms_of(base):
    ids = ids_of(base)
    table = base.take(range(len(base))).to_pylist()
    pairs = base.parent_pairs().tolist()
    return {
        id: (
            row["name"],
            sorted(row["aliases"]),
            row["description"],
            sorted(ids[parent] for child, parent in pairs if ids[child] == id),
        )
        for id, row in zip(ids, table, strict=True)
    }


def looked_up(base, *ids):
    current = ids_of(base)
    return [[current[entity] for entity in found] for found in base.entities_of(ids)]


TERMS = {
    "T:1": ("tool", [], "", []),
    "T:2": ("saw", ["handsaw", "scie à main"], 'It "cuts".', ["T:1"]),
}
TABLE = """\
# Our tools
#
# Fields:
# ToolName\tToolID\tAltToolIDs\tDefinition\tParentIDs\tSynonyms\tObsolete\tReplaced by
#
tool\tT:1\t\t\t\t\t\t
saw\tT:2\tT:7\tIt "cuts".\tT:1\thandsaw|scie à main\tfalse\t
old saw\tT:8\t\t\tT:1\t\tTRUE\tT:2
older saw\tT:9\t\t\t\t\ttrue\tT:8
"""
OBO = r"""format-version: 1.2
date: last week

[Term]
id: T:1
name: tool
! A comment.
creation_date: in May

[Term]
name: saw ! A comment.
id: T:2
alt_id: T:7
comment: A remark.
def: "It \"cuts\"." [a book, http://x.org/a b]
exact_synonym: "handsaw" []
synonym: "scie à main" []
synonym: "blade" BROAD []
xref: no valid reference
is_a: T:1 {source="us"} ! tool

[Term]
id: T:8
name: old saw
is_obsolete: true
replaced_by: T:2

[Term]
id: T:9
is_obsolete: true
replaced_by: T:8

[Typedef]
id: part_of
name: part of"""
PREFIXES = """\
@prefix : <http://purl.obolibrary.org/obo/> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix oio: <http://www.geneontology.org/formats/oboInOwl#> .
@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix xl: <http://www.w3.org/2008/05/skos-xl#> .
@prefix dct: <http://purl.org/dc/terms/> .
"""
OWL = f"""{PREFIXES}
:tools a owl:Ontology; dct:title "Tools"; owl:imports :more .
:part_of rdfs:label "part of" .
:T_1 a owl:Class; rdfs:label "tool"; rdfs:subClassOf owl:Thing .
:T_2 a owl:Class; rdfs:label "Säge"@de; rdfs:comment "A remark.";
    rdfs:subClassOf [a owl:Restriction; owl:onProperty :part_of; owl:someValuesFrom :T_1], :T_1;
    rdfs:label "saw"@en; :IAO_0000115 'It "cuts".'; oio:hasAlternativeId "T:7";
    oio:hasExactSynonym "handsaw"; oio:hasRelatedSynonym "scie à main"; oio:hasBroadSynonym "blade".
[] a owl:Axiom; owl:annotatedSource :T_2; rdfs:label "a source" .
:T_8 a owl:Class; rdfs:label "old saw"; rdfs:subClassOf :T_1; :IAO_0100001 :T_2 .
:T_9 a owl:Class; owl:deprecated true; :IAO_0100001 "T:8" .
:part_of a owl:ObjectProperty .
:T_8 owl:deprecated true .
"""
SKOS = f"""{PREFIXES}
skos:Concept a owl:Class .
:tools a skos:ConceptScheme; skos:prefLabel "Tools"; skos:hasTopConcept :T_1 .
:T_1 a skos:Concept; xl:prefLabel :label; skos:narrower :T_2, :T_8; skos:inScheme :tools .
:T_2 a skos:Concept; skos:hiddenLabel "scie à main"; skos:prefLabel "saw"@en, "Säge"@de;
    xl:altLabel [xl:literalForm "handsaw"@en]; skos:definition 'It "cuts".'; skos:broader :T_1 .
:label a xl:Label; xl:literalForm "tool"@en .
:T_7 owl:deprecated true; dct:isReplacedBy :T_2 .
:T_8 a skos:Concept; skos:prefLabel "old saw"; owl:deprecated true; dct:isReplacedBy :T_2 .
:T_9 a owl:DeprecatedClass; dct:isReplacedBy :T_8 .
"""


def converted(turtle, extension):
    triples = ox.parse(turtle, ox.RdfFormat.TURTLE)
    return ox.serialize(triples, format=ox.RdfFormat.from_extension(extension)).decode()


FILES = {
    "a.tsv": TABLE,
    "a.obo": OBO,
    "owl.ttl": OWL,
    "skos.ttl": SKOS,
    "a.owl": converted(OWL, "rdf"),
    "a.jsonld": converted(SKOS, "jsonld"),
    "a.nt": converted(SKOS, "nt"),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_terms(read, name):
    base = read(name, FILES[name])

    assert terms_of(base) == TERMS
    assert looked_up(base, "T:2", "T:7", "T:8", "T:9", "saw") == [["T:2"]] * 4 + [[]]
    assert base.part.counters["obsolete_terms"] >= 2
    if name != "a.nt":
        assert (base.relations, len(base.triples())) == ([PARENT], 1)
        assert "triples_with_unknown_ends" not in base.part.counters


@pytest.mark.parametrize("name", ["a.obo", "a.owl", "skos.ttl"])
def test_a_file_from_windows_is_known_by_its_content(read, name):
    text = FILES[name].replace("UTF-8", "UTF-16").replace("\n", "\r\n")

    assert terms_of(read("terms.gz", gzip.compress(text.encode("utf-16")))) == TERMS


def test_the_language_chooses_the_labels_and_a_term_without_one_keeps_its_english_name(read):
    base = read("a.ttl", SKOS, language="de")

    assert [term[0] for term in terms_of(base).values()] == ["tool", "Säge"]
    assert base.part.counters["terms_named_in_another_language"] == 1


def test_a_name_in_obo_may_have_braces_and_exclamation_marks(read):
    names = ["2-{[a]b}c", "Yahoo! Mail ! A comment.", r'a\, \{b\} {source="us"}']

    base = read("a.obo", "".join(f"[Term]\nid: T:{n}\nname: {names[n]}\n" for n in range(3)))

    assert [term[0] for term in terms_of(base).values()] == ["2-{[a]b}c", "Yahoo! Mail", "a, {b}"]


def test_an_individual_has_its_class_as_its_type(read):
    base = read("a.ttl", f"{PREFIXES}:Saw a owl:Class . <#My_saw> a owl:NamedIndividual, :Saw .")

    assert base.take([1], "name", "type").to_pylist() == [{"name": "My saw", "type": "Saw"}]


def test_wikidatas_turtle_gives_only_the_items_with_a_label(read):
    items = 'wd:Q1 rdfs:label "Bern"@en . wd:Q2 rdfs:label "Genf"@de . wd:P1 rdfs:label "in"@en .'

    base = read("a.ttl", f"{PREFIXES}@prefix wd: <http://www.wikidata.org/entity/> .\n{items}")

    assert ids_of(base) == ["Q1"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.obo", "[Term]\nid: T:1\n\n[Term]\nname: saw\n", "line 4: this term has no id"),
        ("a.obo", "[Term]\nid: T:1\nxref: X:1\nis_obsolete: maybe\n", "line 4: not valid OBO"),
        ("a.obo", "[Term]\nid: T:1\nis_obsolete: true\n", "Its terms are obsolete"),
        ("a.ttl", f"{PREFIXES}:a :b :c .\n:a no:b :c .\n", "line 9: not valid Turtle"),
        ("a.owl", FILES["a.owl"].replace("rdf:about", "about", 1), "not valid RDF/XML"),
        ("a.owl", FILES["a.owl"].removesuffix("</rdf:RDF>"), "cut off"),
        ("a.ttl", gzip.compress(SKOS.encode())[:-20], "cut off"),
        ("a.owl", "Prefix(:=<http://x.org/>)\nOntology()", "Save it as RDF/XML or Turtle"),
        ("a.xml", '<?xml version="1.0"?><terms/>', "this XML is not RDF"),
        ("a.txt", "1||saw\n2|tool\n", "line 2: expected `id"),
        ("a.csv", "id,name,alt_ids,obsolete\n1,saw,,2020\n", "line 2: '2020' does not say"),
        ("a.csv", "ToolID,ToolName,MakerID,MakerName\n1,saw,2,Acme\n", "no column 'id'"),
        ("a.csv", "sku,tool,MakerID,MakerName\n1,saw,2,Acme\n", "no column 'id'"),
    ],
    ids=range(13),
)
def test_a_fault_names_its_file_and_cause(read, name, text, message):
    with pytest.raises(TextmillError, match=f"{name}.*({message})"):
        read(name, text)


def test_vague_columns_of_a_plain_table_are_read_only_on_request(read):
    def checksums(base):
        return {name: file.checksum for name, file in base.part.files.items()}

    table = "id,name,parent,definition,obsolete\n1,Acme,,HD,true\n2,Bolt,Acme,4K,\n"
    plain = checksums(read("a.csv", "id,name\n1,Acme\n2,Bolt\n"))
    with_ids = "id,name,parent_id\n1,Acme,\n2,Bolt,1.0\n"

    assert checksums(read("a.csv", table)) == plain
    assert checksums(read("a.csv", with_ids, columns={"parents": ""})) == plain
    assert read("a.csv", table, columns={"parents": "parent"}).part.counters["obsolete_terms"] == 1
    assert read("a.csv", with_ids).parent_pairs().tolist() == [[1, 0]]


def test_a_tables_columns_may_come_in_any_order(read):
    lines = (line.removeprefix("# ").split("\t") for line in TABLE.splitlines() if "\t" in line)

    assert terms_of(read("a.tsv", "\n".join("\t".join(cells[::-1]) for cells in lines))) == TERMS


def test_a_prefix_goes_before_parents_and_alternative_ids_too(read):
    base = read("a.csv", "id,name,parent_id,alt_id\n1,tool,,\n2,saw,1,3\n", id_prefix="t:")

    assert base.parent_pairs().tolist() == [[1, 0]]
    assert base.find(pa.array(["t:3", "3"])).tolist() == [1, -1]


def test_a_current_id_wins_and_a_shared_alternative_id_finds_no_one_entity(read):
    base = read("a.txt", "A|B|X||ant\nB|X|Y||bee|honeybee\n", triples="Y\teats\tA\nX\teats\tA\n")

    assert base.triples().tolist() == [[1, 0, 0]]
    assert base.find(pa.array(["B", "X"])).tolist() == [1, -1]
    assert base.entities_of(["B", "X"]) == [[1, 0], [0, 1]]


def test_an_id_is_found_with_or_without_its_prefix(read):
    ids = ["MESH:D1", "12", "GO:12", "34", "http://x.org/obo/HP_05", "http://x.org/terms#saw"]
    base = read("a.csv", "id,name\n" + "".join(f"{id},name\n" for id in ids))
    expected = {
        **{"D1": [0], "mesh:D1": [0], "OMIM:D1": [], "12": [1], "OMIM:34": [3], "MESH:34": []},
        **{"HP:05": [4], "https://x.org/obo/HP_05": [4], "http://y.org/HP_05": []},
        **{"http://x.org/obo/GO_12": [2], "saw": [5], "name": [], "": []},
    }

    assert dict(zip(expected, base.entities_of(list(expected)), strict=True)) == expected


def test_parents_are_found_in_the_users_own_triples(read):
    relations = ["is_a", "rdfs:subClassOf", "http://x.org/#broader", "P279", "parent", "parent_of"]
    triples = "".join(f"{n}\t{relation}\t0\n" for n, relation in enumerate(relations, 1))
    table = "id,name\n" + "".join(f"{n},n{n}\n" for n in range(8))

    base = read("a.csv", table, triples=f"{triples}0\tnarrower\t7\n0\tnarrower\t1\n")

    assert base.parent_pairs().tolist() == [[child, 0] for child in (1, 2, 3, 4, 5, 7)]


@pytest.mark.parametrize("seed", range(3))
def test_an_old_id_leads_to_every_current_term_that_its_replacements_reach(read, seed):
    chance = random.Random(seed)
    ids = [f"T:{number}" for number in range(40)]
    replacements = {id: chance.sample(ids, chance.randint(0, 2)) for id in chance.sample(ids, 28)}
    lines = [f"{id},n,,{id in replacements},{'|'.join(replacements.get(id, []))}\n" for id in ids]

    def reached(id, seen=()):
        if id not in replacements:
            return {id}
        successors = set(replacements[id]) - {*seen, id}
        return set().union(*(reached(successor, (*seen, id)) for successor in successors))

    base = read("a.csv", "id,name,alt_ids,obsolete,replaced_by\n" + "".join(lines))

    assert list(map(sorted, looked_up(base, *ids))) == [sorted(reached(id)) for id in ids]


def test_a_term_that_becomes_obsolete_keeps_its_number_and_hands_on_its_id(read):
    before = read("a.csv", "id,name\nT:8,old saw\nT:1,tool\n")

    after = read("a.obo", OBO, kept=KeptIds(0, before.part))

    assert after.take([0, 1, 2], "name")["name"].to_pylist() == ["", "tool", "saw"]
    assert after.find(pa.array(["T:8", "T:9"])).tolist() == [2, 2]
    assert after.entities_of(["T:8"]) == [[2]]
    assert after.parent_pairs().tolist() == [[2, 1]]


def test_old_ids_are_shown_and_reach_mentions_and_a_bundled_linker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.obo").write_text(OBO, "utf-8")
    (tmp_path / "a.jsonl").write_text('{"id": "d", "text": "The thing is sharp."}\n')
    (tmp_path / "m.csv").write_text("document,start,end,entity\nd,4,9,T:9\n")
    knowledge = {"entities": "a.obo", "mentions": "m.csv"}
    recipe = {"workspace": "w", "corpus": {"sources": ["a.jsonl"]}, "knowledge": knowledge}
    build(recipe)
    (model := tmp_path / "model").mkdir()
    bundle_knowledge({"mentions": manifest(recipe, "mentions")}, model)
    bundled = KnowledgeBase(bundled_part({path.name: path for path in model.iterdir()}))

    shown = [(row["parents"], row["alternative_ids"]) for row in rows(recipe, "entities")]
    assert shown == [([], []), (["T:1"], ["T:7", "T:8", "T:9"])]
    assert [row["entity"] for row in rows(recipe, "mentions")] == ["T:2"]
    assert bundled.entities_of(["T:9"]) == [[1]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "entities", "covered"),
    [("CTD_diseases.tsv.gz", 11_865, 0.994), ("medic_06Jul2012.txt.gz", 11_915, 1)],
)
def test_medic_covers_the_ncbi_disease_corpus(read, data, path, entities, covered):
    base = read(data / "domains/biomed/vocab" / path)
    with gzip.open(data / "domains/biomed/ncbi-disease/test.pubtator.gz", "rt") as lines:
        labels = [line.split("\t")[5] for line in lines if line.count("\t") == 5]
    is_covered = [all(base.entities_of(re.findall(r"[\w:]+", label))) for label in labels]

    assert len(base) == entities
    assert round(sum(is_covered) / len(labels), 3) == covered


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "terms"),
    [
        ("domains/biomed/vocab/hp.obo.gz", 19_484),
        ("documents/physh_skos_compat.ttl.gz", 3_925),
        ("documents/physh.rdf.gz", 3_847),
    ],
)
def test_each_term_of_a_published_terminology_is_read_or_obsolete(read, data, path, terms):
    base = read(data / path)

    assert len(base) + base.part.counters["obsolete_terms"] == terms


def test_a_workbook_is_a_table_of_entities(read):
    header = ["ID", "Name", "Synonyms", "Definition", "Parent ID"]
    rows = [["T:1", "tool"], [], ["T:2", "saw", "handsaw|scie à main", 'It "cuts".', "T:1"]]
    content = workbook_of(notes=[["Ask before editing"]], tools=[["Our tools"], header, *rows])

    assert terms_of(read("tools.xlsx", content)) == TERMS

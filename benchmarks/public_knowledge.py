"""The public sets of entities, facts and links, in the forms that a recipe takes."""

import gzip
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

Row = dict[str, Any]


def read_lines(path: Path) -> Iterator[str]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        yield from (line.rstrip("\n") for line in file)


def write_rows(path: Path, rows: Iterable[Any]) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return str(path)


def lama_facts(data: Path) -> list[Row]:
    paths = sorted(data.glob("knowledge/lama/TREx/*.gz"))
    return [json.loads(line) for path in paths for line in read_lines(path)]


def lama_entities(data: Path, facts: list[Row]) -> list[Row]:
    def table(name: str) -> dict[str, list[str]]:
        rows = (line.split("\t") for line in read_lines(data / "knowledge/lama" / name))
        return {id: values for id, *values in rows}

    aliases, types = table("entity_aliases.en.tsv.gz"), table("entity_types.tsv.gz")
    names = {f[f"{end}_uri"]: f[f"{end}_label"] for f in facts for end in ("sub", "obj")}
    kinds = {id: [kind.partition(",")[2] for kind in types.get(id, ())] for id in names}
    return [
        {"id": id, "name": name, "aliases": aliases.get(id, []), "type": kinds[id]}
        for id, name in names.items()
    ]


def triple_of(fact: Row) -> list[str]:
    return [fact["sub_uri"], fact["predicate_id"], fact["obj_uri"]]


def wikidata_sample(data: Path) -> tuple[list[Row], list[list[str]]]:
    """The entities and triples of FB15k-237 and LAMA together, by their Wikidata ids."""
    folder, facts = data / "knowledge/fb15k-237", lama_facts(data)
    known = json.loads(gzip.decompress((folder / "entity2wikidata.json.gz").read_bytes()))
    known = {mid: about for mid, about in known.items() if about["wikidata_id"] and about["label"]}
    entities = [
        {
            "id": about["wikidata_id"],
            "name": about["label"],
            "aliases": about["alternatives"],
            "description": about["description"],
            "page": unquote((about["wikipedia"] or "").partition("/wiki/")[2]).replace("_", " "),
        }
        for about in known.values()
    ]
    triples = [
        [known[head]["wikidata_id"], relation, known[tail]["wikidata_id"]]
        for head, relation, tail in map(str.split, read_lines(folder / "train.txt.gz"))
        if head in known and tail in known
    ]
    return entities + lama_entities(data, facts), [*triples, *map(triple_of, facts)]

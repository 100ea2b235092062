"""The demo's knowledge base: the documented modules and classes, read without importing them."""

import re
from collections.abc import Sequence
from pathlib import Path

Row = dict[str, str]

_MODULE_DOCSTRING = re.compile(r'(?:\s*#.*\n)*\s*[rR]?"""\s*(.*)')
_CLASS = re.compile(r'^class ([A-Z]\w+)(?:\(([^()]*)\))?:\s*[rR]?"""\s*(.*)', re.MULTILINE)
_CAMEL_CASE = re.compile(r"[a-z][A-Z]|[A-Z]{2}[a-z]")


def modules_and_classes(roots: Sequence[Path], files: Sequence[str]) -> tuple[list[Row], list[Row]]:
    """Returns the entities and the triples.

    A name that is also a plain word would match too much text. So such a module is named
    "NAME module", and such a class is named with its module.
    """
    entities: dict[str, Row] = {}
    class_ids: dict[str, str] = {}
    facts: list[tuple[str, str, str]] = []
    for file in files:
        if not file.endswith(".py"):
            continue
        source = next(root / file for root in roots if (root / file).is_file()).read_text("utf-8")
        module = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        docstring = _MODULE_DOCSTRING.match(source)
        entities[module] = _entity(
            module,
            name=module if "." in module else f"{module} module",
            alias="",
            entity_type="module",
            summary=docstring[1] if docstring else "",
        )
        facts.append((module, "is in", module.rpartition(".")[0]))
        for name, bases, summary in _CLASS.findall(source):
            class_id = f"{module}.{name}"
            class_ids[name] = class_id
            entities[class_id] = _entity(
                class_id,
                name=name if _CAMEL_CASE.search(name) else class_id,
                alias=class_id,
                entity_type="class",
                summary=summary,
            )
            facts.append((class_id, "is in", module))
            for base in bases.split(","):
                facts.append((class_id, "extends", base.strip().rpartition(".")[2]))

    triples = []
    for head, relation, tail in facts:
        tail_id = class_ids.get(tail, "") if relation == "extends" else tail
        if tail_id in entities:
            triples.append({"head": head, "relation": relation, "tail": tail_id})
    return list(entities.values()), triples


def _entity(entity_id: str, *, name: str, alias: str, entity_type: str, summary: str) -> Row:
    return {
        "id": entity_id,
        "name": name,
        "aliases": alias,
        "type": entity_type,
        "description": summary.partition('"""')[0].strip(),
    }

"""The demo's knowledge base: the documented modules and classes, read without importing them."""

import re
from collections.abc import Sequence
from pathlib import Path

Row = dict[str, str]

_MODULE = re.compile(r'(?:\s*#.*\n)*\s*[rR]?"""\s*(.*)')
_CLASS = re.compile(r'^class ([A-Z]\w+)(?:\(([^()]*)\))?:\s*[rR]?"""\s*(.*)', re.MULTILINE)
_COMPOUND = re.compile(r"[a-z][A-Z]|[A-Z]{2}[a-z]")


def modules_and_classes(roots: Sequence[Path], files: Sequence[str]) -> tuple[list[Row], list[Row]]:
    """Entities and triples. A name that is a plain word counts only after its module's."""
    entities, facts, classes = {}, [], {}
    for file in (file for file in files if file.endswith(".py")):
        text = next(root / file for root in roots if (root / file).is_file()).read_text("utf-8")
        module = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        name = module if "." in module else f"{module} module"
        about = found[1] if (found := _MODULE.match(text)) else ""
        entities[module] = _entity(module, name, "", "module", about)
        facts.append((module, "is in", module.rpartition(".")[0]))
        for name, bases, about in _CLASS.findall(text):
            id = classes[name] = f"{module}.{name}"
            entities[id] = _entity(id, name if _COMPOUND.search(name) else id, id, "class", about)
            facts.append((id, "is in", module))
            facts += ((id, "extends", base.strip().rpartition(".")[2]) for base in bases.split(","))
    triples = [
        {"head": head, "relation": relation, "tail": tail}
        for head, relation, named in facts
        if (tail := classes.get(named) if relation == "extends" else named) in entities
    ]
    return [*entities.values()], triples


def _entity(id: str, name: str, alias: str, kind: str, about: str) -> Row:
    about = about.partition('"""')[0].strip()
    return {"id": id, "name": name, "aliases": alias, "type": kind, "description": about}

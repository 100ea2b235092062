"""Reads facts and their templates: LAMA's files, BEAR's, or tables of the user's own."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import pyarrow as pa

from ...schemas.config.knowledge import KnowledgeTable
from ...schemas.errors import TextmillError
from ...schemas.sources.listing import files_at
from ...schemas.storage.paths import locate
from ...transforms.text.knowledge.base import KnowledgeBase
from ...transforms.text.knowledge.items import Statement
from ...transforms.text.knowledge.reading import read_items
from ...transforms.text.knowledge.records import Opened
from ...transforms.text.readers.records import Fault

# The files of templates that LAMA and BEAR keep with their facts, or one folder above.
USUAL_TEMPLATES = ("relations.jsonl", "metadata_relations.json")


class Fact(NamedTuple):
    subject: str
    answer: str
    template: str = ""  # where it comes with a sentence of its own
    is_named: bool = True  # or one of its ends is no entity's id, and stands for itself


class Relation(NamedTuple):
    facts: list[Fact]
    templates: list[str]
    options: list[str] | None  # unset, the answer is one token of the whole vocabulary


def read_relations(
    paths: Sequence[str], templates: Sequence[str], base: KnowledgeBase | None
) -> dict[str, Relation]:
    """`base` has the names of the ids in tables of triples."""
    files = [place for path in paths for place in files_at(path, [], "evaluate")]
    beside = (
        folder / f"{name}{suffix}"
        for folder in dict.fromkeys(f for file in files for f in (file.parent, file.parent.parent))
        for name in USUAL_TEMPLATES
        for suffix in ("", ".gz")
    )
    usual = [file for file in beside if file.is_file()]
    named = [place for path in templates for place in files_at(path, [], "--templates")]
    known, options = defaultdict(list), {}
    for file in named or usual:
        for relation, template, answers in _templates(str(file)):
            known[relation] += [template] * (template not in known[relation])
            options |= {relation: answers} if answers else {}
    facts, chosen = defaultdict(list), set()
    for file in (file for file in files if file not in (*usual, *named)):
        for relation, fact, is_choice in _facts(str(file), base):
            facts[relation].append(fact)
            chosen |= {relation} if is_choice else set()
    found = {}
    for name, own in facts.items():
        answers = list(dict.fromkeys([*options.get(name, ()), *(fact.answer for fact in own)]))
        found[name] = Relation(own, known[name], answers if name in chosen else None)
    if not any(r.templates or r.facts[0].template for r in found.values()):
        raise TextmillError(
            f"No template is known for these relations: {', '.join([*found][:5]) or 'none'}. "
            "Give --templates a file with a relation, a tab and such as `[X] is made by [Y].` on "
            "each line."
        )
    return found


def _json_lines(file: Opened) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in file.lines():
        try:
            yield number, dict(json.loads(line))
        except (ValueError, TypeError):
            raise Fault(number, "not a JSON object. Each line must be one.") from None


def _templates(path: str) -> Iterator[tuple[str, str, list[str]]]:
    with Opened("triples", KnowledgeTable(path=path)) as file:
        for line, relation, template, answers in _listed_templates(file):
            if not (isinstance(template, str) and "[X]" in template and template.count("[Y]") == 1):
                raise Fault(line, "a template has [X] for the subject, and one [Y] for the answer.")
            yield str(relation), template, answers


def _listed_templates(file: Opened) -> Iterator[tuple[int, Any, Any, list[str]]]:
    stem = PurePath(locate(file.table.path).name).name.partition(".")[0]
    if not file.head.lstrip().startswith(b"{"):
        for number, line in file.lines():
            text = line.decode(errors="replace").strip()
            mark = found[0] if (found := re.search("[\t;,]", text)) else "\t"
            relation, *cells = next(csv.reader([text], delimiter=mark))
            template = next((cell for cell in cells if "[X]" in cell and "[Y]" in cell), "")
            if "[Y]" in text and mark == "," and '"' not in text:  # whose commas are its own
                template = text.partition(mark)[2]
            if number > 1 or "[" in text or not cells:
                yield number, relation.strip(), template.strip(), []
    elif b'"templates"' in file.head:
        try:
            listed = json.loads(b"\n".join(line for _, line in file.lines()))
            for relation, about in listed.items():
                answers = [*map(str, about.get("answer_space_labels", ()))]
                yield from ((1, relation, template, answers) for template in about["templates"])
        except (ValueError, TypeError, KeyError, AttributeError):
            raise Fault(
                1, "expected one JSON object, with `templates` for each relation."
            ) from None
    else:
        for number, row in _json_lines(file):
            yield number, row.get("relation", stem), row.get("template", row.get("pattern")), []


def _facts(path: str, base: KnowledgeBase | None) -> Iterator[tuple[str, Fact, bool]]:
    """Each with its relation, and whether its answer is chosen among that relation's."""
    with Opened("triples", KnowledgeTable(path=path)) as file:
        if b'"obj_label"' not in file.head:
            triples = [item for item in read_items(file, "en") if isinstance(item, Statement)]
            names = _names([end for each in triples for end in (each.head, each.tail)], base)
            for head, relation, tail, _ in triples:
                known = base is None or (head in names and tail in names)
                yield relation, Fact(names.get(head, head), names.get(tail, tail), "", known), True
            return
        stem = locate(path).name.partition(".")[0].removesuffix("_test")
        for number, row in _json_lines(file):
            subject, answer = row.get("sub_label", ""), row.get("obj_label")
            if not (isinstance(subject, str) and isinstance(answer, str) and answer.strip()):
                raise Fault(number, "a fact needs the texts sub_label and obj_label.")
            sentence = str(next(iter(row.get("masked_sentences") or ()), ""))
            own = sentence.replace("[MASK]", "[Y]") if sentence.count("[MASK]") == 1 else ""
            yield (
                str(row.get("predicate_id", stem)),
                Fact(subject, answer, own),
                "answer_idx" in row,
            )


def _names(ends: list[str], base: KnowledgeBase | None) -> dict[str, str]:
    """Of those that are entities."""
    if base is None or not ends:
        return {}
    entities = base.find(pa.array(ends))
    known = (end for end, entity in zip(ends, entities, strict=True) if entity >= 0)
    return dict(
        zip(known, base.take(entities[entities >= 0], "name")["name"].to_pylist(), strict=True)
    )

"""Reads facts and their templates: LAMA's files, BEAR's, or the user's own tables."""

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
from ...schemas.storage.paths import Location, locate
from ...transforms.text.knowledge.base import KnowledgeBase
from ...transforms.text.knowledge.items import Statement
from ...transforms.text.knowledge.reading import read_items
from ...transforms.text.knowledge.records import KnowledgeFile
from ...transforms.text.readers.records import RecordError

# LAMA and BEAR keep their templates in these files, beside their facts or one folder above.
DEFAULT_TEMPLATE_FILES = ("relations.jsonl", "metadata_relations.json")


class Fact(NamedTuple):
    subject: str
    answer: str
    template: str = ""  # set if the fact comes with a sentence of its own
    has_known_ends: bool = True  # false if an end is no entity's id, and so stands for itself


class ProbedRelation(NamedTuple):
    facts: list[Fact]
    templates: list[str]
    options: list[str] | None  # if None, the answer is one token of the whole vocabulary


class _FactRecord(NamedTuple):
    relation: str
    fact: Fact
    is_multiple_choice: bool  # its answer is chosen among those of its relation


class _TemplateRecord(NamedTuple):
    line: int
    relation: str
    template: str
    options: Sequence[str] = ()


def read_relations(
    paths: Sequence[str], template_paths: Sequence[str], base: KnowledgeBase | None
) -> dict[str, ProbedRelation]:
    """`base` has the names of the ids in tables of triples."""
    files = [file for path in paths for file in files_at(path, [], "evaluate")]
    default_files = _default_template_files(files)
    named_files = [file for path in template_paths for file in files_at(path, [], "--templates")]

    templates = defaultdict(list)
    listed_options = {}
    for file in named_files or default_files:
        for record in _read_templates(str(file)):
            if record.template not in templates[record.relation]:
                templates[record.relation].append(record.template)
            if record.options:
                listed_options[record.relation] = record.options

    facts = defaultdict(list)
    multiple_choice = set()
    for file in files:
        if file in default_files or file in named_files:
            continue
        for name, fact, is_multiple_choice in _read_facts(str(file), base):
            facts[name].append(fact)
            if is_multiple_choice:
                multiple_choice.add(name)

    relations = {}
    for name in facts:
        options = None
        if name in multiple_choice:
            answers = (fact.answer for fact in facts[name])
            options = list(dict.fromkeys([*listed_options.get(name, ()), *answers]))
        relations[name] = ProbedRelation(facts[name], templates[name], options)
    if not any(relation.templates or relation.facts[0].template for relation in relations.values()):
        names = ", ".join(list(relations)[:5]) or "none"
        raise TextmillError(
            f"No template is known for these relations: {names}. "
            "Give --templates a file with a relation, a tab and such as `[X] is made by [Y].` on "
            "each line."
        )
    return relations


def _default_template_files(fact_files: Sequence[Location]) -> list[Location]:
    folders = (folder for file in fact_files for folder in (file.parent, file.parent.parent))
    candidates = (
        folder / f"{name}{suffix}"
        for folder in dict.fromkeys(folders)
        for name in DEFAULT_TEMPLATE_FILES
        for suffix in ("", ".gz")
    )
    return [file for file in candidates if file.is_file()]


def _json_lines(file: KnowledgeFile) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in file.lines():
        try:
            yield number, dict(json.loads(line))
        except (ValueError, TypeError):
            raise RecordError(number, "not a JSON object. Each line must be one.") from None


def _read_templates(path: str) -> Iterator[_TemplateRecord]:
    with KnowledgeFile("triples", KnowledgeTable(path=path)) as file:
        if not file.head.lstrip().startswith(b"{"):
            records = _delimited_templates(file)
        elif b'"templates"' in file.head:
            records = _bear_templates(file)
        else:
            records = _lama_templates(file)
        for record in records:
            template = record.template  # JSON may have put anything there
            if not (isinstance(template, str) and "[X]" in template and template.count("[Y]") == 1):
                raise RecordError(
                    record.line, "a template has [X] for the subject, and one [Y] for the answer."
                )
            yield record


def _delimited_templates(file: KnowledgeFile) -> Iterator[_TemplateRecord]:
    for number, line in file.lines():
        text = line.decode(errors="replace").strip()
        first_delimiter = re.search("[\t;,]", text)
        delimiter = first_delimiter[0] if first_delimiter else "\t"
        relation, *cells = next(csv.reader([text], delimiter=delimiter))
        if "[Y]" in text and delimiter == "," and '"' not in text:
            template = text.partition(",")[2]  # any further commas belong to the template
        else:
            template = next((cell for cell in cells if "[X]" in cell and "[Y]" in cell), "")
        is_header = number <= 1 and "[" not in text and bool(cells)
        if not is_header:
            yield _TemplateRecord(number, relation.strip(), template.strip())


def _bear_templates(file: KnowledgeFile) -> Iterator[_TemplateRecord]:
    try:
        relations = json.loads(b"\n".join(line for _, line in file.lines()))
        for relation, fields in relations.items():
            options = [str(label) for label in fields.get("answer_space_labels", ())]
            for template in fields["templates"]:
                yield _TemplateRecord(1, relation, template, options)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise RecordError(
            1, "expected one JSON object, with `templates` for each relation."
        ) from None


def _lama_templates(file: KnowledgeFile) -> Iterator[_TemplateRecord]:
    stem = PurePath(locate(file.table.path).name).name.partition(".")[0]
    for number, row in _json_lines(file):
        template = row.get("template", row.get("pattern", ""))
        yield _TemplateRecord(number, str(row.get("relation", stem)), template)


def _read_facts(path: str, base: KnowledgeBase | None) -> Iterator[_FactRecord]:
    with KnowledgeFile("triples", KnowledgeTable(path=path)) as file:
        if b'"obj_label"' in file.head:
            stem = locate(path).name.partition(".")[0].removesuffix("_test")
            yield from _labelled_facts(file, default_relation=stem)
        else:
            yield from _triple_facts(file, base)


def _labelled_facts(file: KnowledgeFile, default_relation: str) -> Iterator[_FactRecord]:
    """Reads the JSON lines of LAMA or BEAR."""
    for number, row in _json_lines(file):
        subject = row.get("sub_label", "")
        answer = row.get("obj_label")
        if not (isinstance(subject, str) and isinstance(answer, str) and answer.strip()):
            raise RecordError(number, "a fact needs the texts sub_label and obj_label.")
        sentence = str(next(iter(row.get("masked_sentences") or ()), ""))
        template = sentence.replace("[MASK]", "[Y]") if sentence.count("[MASK]") == 1 else ""
        relation = str(row.get("predicate_id", default_relation))
        fact = Fact(subject, answer, template)
        yield _FactRecord(relation, fact, is_multiple_choice="answer_idx" in row)


def _triple_facts(file: KnowledgeFile, base: KnowledgeBase | None) -> Iterator[_FactRecord]:
    triples = [item for item in read_items(file, "en") if isinstance(item, Statement)]
    names = _entity_names([end for triple in triples for end in (triple.head, triple.tail)], base)
    for head, relation, tail, _ in triples:
        has_known_ends = base is None or (head in names and tail in names)
        fact = Fact(names.get(head, head), names.get(tail, tail), has_known_ends=has_known_ends)
        yield _FactRecord(relation, fact, is_multiple_choice=True)


def _entity_names(ids: list[str], base: KnowledgeBase | None) -> dict[str, str]:
    """Leaves out the ids that the knowledge base does not have."""
    if base is None or not ids:
        return {}
    entities = base.find(pa.array(ids))
    known_ids = [id for id, entity in zip(ids, entities, strict=True) if entity >= 0]
    names = base.take(entities[entities >= 0], "name")["name"].to_pylist()
    return dict(zip(known_ids, names, strict=True))

"""The linker against people's links: on held-out pages of the dumps, and on Wiki-Fair.

    python -m benchmarks.linking

Both are cut in two. The linker's constants were chosen on `--split validation`.
"""

import argparse
import json
import os
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from textmill.flows import run
from textmill.flows.commands.linking import open_linker
from textmill.flows.show.rows import read_rows
from textmill.schemas.workspace.workspace import Workspace

from .public_knowledge import read_lines, wikidata_sample, write_rows

Label = tuple[int, int, str]


class Page(NamedTuple):
    text: str
    labels: list[set[Label]]  # each with the spans that may stand for it
    span: tuple[int, int] | None  # where every mention is labelled. Unset: only the first of each


def linker_of(workspace: Path, sources: list[str], knowledge: dict[str, Any], **corpus: Any) -> Any:
    fields = {"corpus": {"sources": sources, **corpus}, "knowledge": knowledge}
    run({"workspace": str(workspace), **fields}, local=True)
    return open_linker(str(workspace))


def score(linker: Any, pages: list[Page]) -> str:
    """A wiki links only a first mention, so there any link to an entity of the page is right."""
    right = said = found = met = 0
    for text, labels, span in pages:
        links = {(m.char_start, m.char_end, m.entity) for m in linker.link(text) if m.entity}
        links = {link for link in links if not span or span[0] <= link[0] < span[1]}
        true = set().union(*labels)
        found += sum(bool(own & links) for own in labels)
        met += sum(any(link[:2] == label[:2] for link in links for label in own) for own in labels)
        if not span:
            links, true = ({entity for *_, entity in each} for each in (links, true))
        right, said = right + len(links & true), said + len(links)
    precision, recall = right / said, found / (total := sum(len(page.labels) for page in pages))
    about = f"{total:,} labels; of those whose span was linked, {found / met:.3f} are right"
    f1 = 2 * precision * recall / (precision + recall)
    return f"precision {precision:.3f}  recall {recall:.3f}  F1 {f1:.3f}  ({about})"


def choices(linker: Any, pages: list[Page]) -> Iterator[tuple[bool, bool]]:
    """Of the labelled mentions with several candidates: is the prior right, and the linker?"""
    for text, labels, _ in pages:
        true = {(start, end): entity for own in labels for start, end, entity in own}
        for link in linker.link(text):
            entity = true.get(link[:2])
            if link.entity and entity in link.candidates and len(link.candidates) > 1:
                yield next(iter(link.candidates)) == entity, link.entity == entity


def compare(name: str, folder: Path, pages: list[Page], *recipe: Any, **corpus: Any) -> None:
    sources, knowledge = recipe
    print(f"{name:<28}{score(linker_of(folder, sources, knowledge, **corpus), pages)}")
    prior = linker_of(folder, sources, knowledge | {"rerank": "prior"}, **corpus)
    print(f"{'  by the prior alone':<28}{score(prior, pages)}")
    forced = linker_of(folder, sources, knowledge | {"min_confidence": 0}, **corpus)
    print_choices("ambiguous", forced, pages)


def print_choices(what: str, linker: Any, pages: list[Page]) -> None:
    by_prior, by_context = zip(*choices(linker, pages), strict=True)
    shares = (f"{sum(each) / len(each):.1%}" for each in (by_prior, by_context))
    print("  {} {}: the prior gets {}, and context {}".format(len(by_prior), what, *shares))


def on_dumps(dumps: list[str], folder: Path, split: str) -> None:
    """Without anchors the linker has the same titles and redirects, and only the plain text."""
    held_out = {"validation": 0.15, "test": 0.15}
    linker_of(folder / "anchors", dumps, {"wiki": True}, **held_out)
    workspace, labels = Workspace(folder / "anchors"), {}
    for row in read_rows(workspace, "mentions"):
        if row["kind"] == "link":
            label = row["char_start"], row["char_end"], row["entity"]
            labels.setdefault(row["document"], []).append({label})
    documents = list(read_rows(workspace, "documents"))
    uses = Counter(document["id"] for document in documents)  # a few pages are in two dumps
    pages = [
        Page(d["text"], labels.get(d["id"], []), None)
        for d in documents
        if d["split"] == split and uses[d["id"]] == 1
    ]
    texts = write_rows(folder / "text.jsonl", (d for d in documents if d["split"] == "train"))
    entities = write_rows(folder / "entities.jsonl", read_rows(workspace, "entities"))
    compare("Dumps, with anchors", folder / "anchors", pages, dumps, {"wiki": True}, **held_out)
    compare("Dumps, without", folder / "plain", pages, [texts], {"entities": entities})


def on_wiki_fair(data: Path, dumps: list[str], folder: Path, split: str) -> None:
    entities, triples = wikidata_sample(data)
    known, pages = {entity["id"] for entity in entities}, []
    knowledge = {
        "entities": write_rows(folder / "entities.jsonl", entities),
        "triples": write_rows(folder / "triples.jsonl", triples),
    }
    articles = [*map(json.loads, read_lines(next(data.glob("knowledge/wiki-fair/*.gz"))))]
    for article in articles[split == "test" :: 2]:
        labels, parents = {}, {}
        for label in article["labels"]:
            root = parents[label["id"]] = parents.get(label.get("parent"), label["id"])
            if label["entity_id"] in known:
                labels.setdefault(root, set()).add((*label["span"], label["entity_id"]))
        pages.append(Page(article["text"], [*labels.values()], article["evaluation_span"]))
    texts = write_rows(folder / "text.jsonl", ({"text": each["text"]} for each in articles))
    ids = {entity["page"].casefold(): entity["id"] for entity in entities if entity.get("page")}
    linked = [
        Page(
            each["text"],
            [
                {(*span, ids.get(title.casefold(), ""))}
                for span, title in each.get("hyperlinks", ())
            ],
            None,
        )
        for each in articles[split == "test" :: 2]
    ]
    for name, sources in (("with anchors", [texts, *dumps]), ("without", [texts])):
        compare(f"Wiki-Fair, {name}", folder / name, pages, sources, knowledge)
        print_choices("ambiguous among its own links", open_linker(str(folder / name)), linked)
        sentences = [*fewrel_pages(data, split)]
        print_choices("ambiguous in FewRel's sentences", open_linker(str(folder / name)), sentences)


def fewrel_pages(data: Path, split: str) -> Iterator[Page]:
    """Each sentence has two linked spans, so it has many more ambiguous ones than Wiki-Fair."""
    relations = json.loads("".join(read_lines(next(data.glob("knowledge/fewrel/val*")))))
    for example in [each for examples in relations.values() for each in examples][
        split == "test" :: 2
    ]:
        starts = [0, *accumulate(len(token) + 1 for token in example["tokens"])]
        labels = [
            {(starts[tokens[0]], starts[tokens[-1] + 1] - 1, entity)}
            for _, entity, spans in (example["h"], example["t"])
            for tokens in spans
        ]
        yield Page(" ".join(example["tokens"]), labels, None)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.linking", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=os.environ.get("TEXTMILL_DATA"), help="or set TEXTMILL_DATA")
    add("--folder", type=Path, default=Path("runs/benchmarks/linking"))
    add("--split", choices=("validation", "test"), default="test")
    given = parser.parse_args()
    if not given.data:
        parser.error("--data must name a folder with wiki/ and knowledge/")
    dumps, folder = sorted(map(str, given.data.glob("wiki/enwiki-*"))), given.folder.absolute()
    on_dumps(dumps, folder / "dumps", given.split)
    on_wiki_fair(given.data, dumps, folder / "wiki-fair", given.split)


if __name__ == "__main__":
    main()

"""Sentences of CoNLL-U, with `words`, `upos`, `xpos`, `heads` and `relations`. The root is 0.

They keep their `comments` and `rows`, so that a prediction can be written in their place.
"""

from collections.abc import Iterator

from .conll import CONLLU_COLUMNS, column_cells, read_sentences
from .files import Example, LabelledFile
from .words import joined, spans_in

HEAD, RELATION, ENHANCED = map(CONLLU_COLUMNS.index, ("head", "deprel", "deps"))


def read_trees(file: LabelledFile) -> Iterator[Example]:
    for whole in read_sentences(file):
        column_cells(file, whole, len(CONLLU_COLUMNS) - 1)
        own = {
            name: column_cells(file, whole.words(), at) for at, name in enumerate(CONLLU_COLUMNS)
        }
        if own["id"] != [str(n + 1) for n in range(len(own["id"]) or 1)]:
            raise ValueError("the words of this sentence are not numbered 1, 2, 3 and so on.")
        example = joined(own["form"]) | {"upos": own["upos"], "xpos": own["xpos"]}
        if not file.labelled:
            yield example | {"comments": whole.comments, "rows": whole.rows}
            continue
        heads = [int(head) if head.isdecimal() else -1 for head in own["head"]]
        if not is_tree(heads):
            raise ValueError("the heads of this sentence, in column 7, are no tree with one root.")
        yield example | {"heads": heads, "relations": [*map(file.label, own["deprel"])]}


def is_tree(heads: list[int]) -> bool:
    if heads.count(0) != 1 or not all(0 <= head <= len(heads) for head in heads):
        return False
    above = [0, *heads]
    for _ in range(len(heads).bit_length()):
        above = [above[head] for head in above]
    return not any(above)


def as_conllu(example: Example, number: int) -> str:
    """With its `heads` and `relations`. An enhanced graph would contradict them, so it goes."""
    text, words = example["text"], spans_in(example)
    comments = [f"# sent_id = {number}", f"# text = {' '.join(text.split())}"]
    rows = [
        [*row[: len(CONLLU_COLUMNS)]] for row in example.get("rows", ()) if "." not in row[0]
    ] or [
        [str(n), text[a:b], *"_" * 7, "SpaceAfter=No" if text[b : b + 1].strip() else "_"]
        for n, (a, b) in enumerate(words, 1)
    ]
    arcs = zip(example["heads"], example["relations"], strict=True)
    for row, (head, relation) in zip((r for r in rows if r[0].isdecimal()), arcs, strict=True):
        row[HEAD], row[RELATION], row[ENHANCED] = str(head), relation, "_"
    return "\n".join([*(example.get("comments") or comments), *map("\t".join, rows), "", ""])

"""Documents with `words`, the lengths of their `sentences`, and `clusters` of mentions.

A mention is its first word and the one after its last.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from .conll import Sentence, column_cells, is_conllu, read_sentences
from .files import Example, LabelledFile
from .words import joined

_BRACKET = re.compile(r"\(([^()|]+)(\))?|([^()|]+)\)")
_OPENING = re.compile(r"#\s*(newdoc|begin document)")


def read_clusters(file: LabelledFile) -> Iterator[Example]:
    documents = list[list[Sentence]]()
    for sentence in read_sentences(file):
        if not documents or any(map(_OPENING.match, sentence.comments)):
            documents.append([])
        documents[-1].append(sentence)
    examples = [_document(file, own) for own in documents]
    if file.labelled and examples and not any(example["clusters"] for example in examples):
        file.line = 0
        raise ValueError("it marks no mention, as CoNLL-2012's last column or Entity= would.")
    return iter(examples)


def _document(file: LabelledFile, sentences: list[Sentence]) -> Example:
    words, lengths = list[str](), list[int]()
    clusters, opened = defaultdict(set), defaultdict(list)
    for sentence in sentences:
        is_universal, before = is_conllu(sentence) and sentence.rows[0][1] != "0", len(words)
        forms = column_cells(file, sentence, 1 if is_universal else 3)
        for row, form, file.line in zip(sentence.rows, forms, sentence.lines, strict=True):
            first = len(words)
            words += [form] * (not is_universal or row[0].isdecimal())
            marks = row[-1] if len(row) > 4 else ""
            if is_universal:
                marks = next((own[7:] for own in marks.split("|") if own.startswith("Entity=")), "")
            elif _BRACKET.sub("", marks).strip("|-_* "):
                raise ValueError(
                    f"the last column holds {marks[:50]!r}, where CoNLL-2012 has marks such as (1."
                )
            for opens, closes_too, closes in _BRACKET.findall(marks):
                name = re.split(r"[-\[]", opens or closes)[0]
                opened[name] += [(first, file.line)] * bool(opens)
                if closes or closes_too:
                    if not opened[name]:
                        raise ValueError(f"a mention of {name} ends here, and none has begun.")
                    if (start := opened[name].pop()[0]) < len(words):
                        clusters[name].add((start, len(words)))
                    else:
                        file.count_flaw("Mentions with no words, left out")
        lengths.append(len(words) - before)
    for name, (_, file.line) in ((name, own[0]) for name, own in opened.items() if own):
        raise ValueError(f"a mention of {name} begins here, and never ends.")
    seen, distinct = set(), []
    for own in clusters.values():
        if own & seen:
            file.count_flaw("Clusters that share a mention with an earlier one, which keeps it")
        distinct += filter(None, [sorted(own - seen)])
        seen |= own
    return joined(words) | {"sentences": lengths, "clusters": distinct}

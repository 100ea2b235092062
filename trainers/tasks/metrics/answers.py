"""Exact match and F1 as SQuAD has them. Chinese counts by characters, as in MLQA."""

import re
import string
from collections import Counter

import numpy as np
import regex

from ....transforms.text.labelled.words import UNSPACED
from .labels import Examples, Rows, share

_UNSPACED = regex.compile(f"[{UNSPACED}]")
_NO_MARKS = str.maketrans("", "", string.punctuation)


def tokens_of(answer: str, is_unspaced: bool) -> list[str]:
    text = answer.lower().translate(_NO_MARKS)
    if is_unspaced:
        return _UNSPACED.sub(r" \g<0> ", regex.sub(r"\p{P}", "", text)).split()
    return re.sub(r"\b(a|an|the)\b", " ", text).split()


def rows(truth: Examples, found: Examples) -> Rows:
    counted = []
    for true, own in zip(truth, found, strict=True):
        is_unspaced = bool(_UNSPACED.search(true["question"]))
        given, *right = (
            tokens_of(a, is_unspaced) for a in [own["answer"], *(true["answers"] or [""])]
        )
        shared = ((Counter(given) & Counter(each)).total() for each in right)
        f1s = [share(2 * n, len(given) + len(each)) for n, each in zip(shared, right, strict=True)]
        counted.append((max(f1s) if true["answers"] else not given, given in right))
    return counted


def scores(rows: np.ndarray) -> dict[str, float]:
    return dict(zip(("f1", "exact_match"), rows.mean(axis=0).tolist(), strict=True))

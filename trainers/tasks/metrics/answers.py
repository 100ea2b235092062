"""Exact match and F1 as SQuAD defines them. Chinese counts by characters, as in MLQA."""

import re
import string
from collections import Counter

import numpy as np
import regex

from ....transforms.text.labelled.words import UNSPACED
from .labels import Examples, StatisticRows, ratio

_UNSPACED_CHARACTER = regex.compile(f"[{UNSPACED}]")
_REMOVE_PUNCTUATION = str.maketrans("", "", string.punctuation)


def answer_rows(references: Examples, predictions: Examples) -> StatisticRows:
    """A row has the best F1 over the right answers, and whether one of them matches exactly."""
    rows = []
    for reference, prediction in zip(references, predictions, strict=True):
        is_unspaced = bool(_UNSPACED_CHARACTER.search(reference["question"]))
        predicted = _normalised_tokens(prediction["answer"], is_unspaced)
        if reference["answers"]:
            answers = [_normalised_tokens(answer, is_unspaced) for answer in reference["answers"]]
            f1 = max(_token_f1(predicted, answer) for answer in answers)
            rows.append((f1, predicted in answers))
        else:
            abstains = not predicted
            rows.append((abstains, abstains))
    return rows


def answer_scores(rows: np.ndarray) -> dict[str, float]:
    f1, exact_match = rows.mean(axis=0).tolist()
    return {"f1": f1, "exact_match": exact_match}


def _normalised_tokens(answer: str, is_unspaced: bool) -> list[str]:
    text = answer.lower().translate(_REMOVE_PUNCTUATION)
    if is_unspaced:
        return _UNSPACED_CHARACTER.sub(r" \g<0> ", regex.sub(r"\p{P}", "", text)).split()
    return re.sub(r"\b(a|an|the)\b", " ", text).split()


def _token_f1(predicted: list[str], answer: list[str]) -> float:
    overlap = (Counter(predicted) & Counter(answer)).total()
    return ratio(2 * overlap, len(predicted) + len(answer))

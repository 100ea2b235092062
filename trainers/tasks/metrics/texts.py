"""BLEU and chrF from sacreBLEU, and ROUGE from Google's package. All are fractions here."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import regex

from ....transforms.text.labelled.words import UNSPACED
from .labels import Examples, Rows

ROUGES = {"rouge_1": "rouge1", "rouge_2": "rouge2", "rouge_l": "rougeL"}
# ROUGE's own rule drops all but ASCII. This one gives the same words there.
_WORDS: Any = SimpleNamespace(
    tokenize=lambda text: regex.findall(
        rf"(?V1)[{UNSPACED}]|[\p{{L}}\p{{N}}\p{{M}}--[{UNSPACED}]]+", text.lower()
    )
)


def rows(truth: Examples, found: Examples) -> Rows:
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu import BLEU

    text = "".join(true["target"] for true in truth)
    is_unspaced = 4 * len(regex.findall(f"[{UNSPACED}]", text)) > len(text)
    bleu = BLEU(tokenize="zh" if is_unspaced else "13a", effective_order=True)
    rouge, counted = RougeScorer([*ROUGES.values()], tokenizer=_WORDS), []
    for true, own in zip(truth, found, strict=True):
        grams = bleu.sentence_score(own["target"], [true["target"]])
        overlaps = [each.fmeasure for each in rouge.score(true["target"], own["target"]).values()]
        counted.append([*grams.counts, *grams.totals, grams.sys_len, grams.ref_len, *overlaps])
    return counted


def scores(rows: np.ndarray) -> dict[str, float]:
    from sacrebleu import BLEU

    sums = rows[:, :10].sum(axis=0).astype(int).tolist()
    bleu = BLEU.compute_bleu(sums[:4], sums[4:8], sums[8], sums[9], "exp").score / 100
    return {
        "bleu": min(1.0, bleu),
        **dict(zip(ROUGES, rows[:, 10:].mean(axis=0).tolist(), strict=True)),
    }


def chrf(truth: Examples, found: Examples) -> float:
    from sacrebleu import corpus_chrf

    return corpus_chrf([e["target"] for e in found], [[e["target"] for e in truth]]).score / 100

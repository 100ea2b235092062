"""The shipped recipe on real text, judged by gensim and transformers rather than by ourselves."""

import numpy as np
import pytest
import torch

from helpers import ROOT, build, manifest, rows
from textmill.transforms.text.tokenizers.shards import token_frequencies

pytestmark = pytest.mark.long
RECIPE = ROOT / "recipes/wikipedia.yaml"
# Stanford's programs at the recipe's settings, on all of the text.
WORDSIM, ANALOGIES = 0.455, 0.316


@pytest.fixture
def workspace(data, tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTMILL_DATA", str(data))
    return tmp_path / "workspace"


def test_glove_scores_as_stanfords_does(data, workspace):
    from gensim.models import KeyedVectors

    result = build(RECIPE, f"workspace={workspace}", "corpus.validation=0", stage="vectors")

    vectors = KeyedVectors.load_word2vec_format(result.models["vectors"] / "vectors.txt")
    sets = data / "eval/words"
    ours = result.metrics["vectors"]
    wordsim = vectors.evaluate_word_pairs(sets / "wordsim353.tsv")[1].statistic
    analogies = vectors.evaluate_word_analogies(sets / "questions-words.txt", 30_000)[0]
    assert wordsim > WORDSIM - 0.02
    assert analogies > ANALOGIES - 0.015
    assert ours["similarity"]["wordsim353"]["spearman"] == pytest.approx(wordsim, abs=1e-4)
    assert ours["analogies"]["questions-words"]["accuracy"] == pytest.approx(analogies, abs=1e-3)


def test_a_default_spanbert_learns_from_context(workspace):
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    result = build(RECIPE, f"workspace={workspace}", "corpus.test=0.01", stage="encoder")
    folder = result.models["encoder"]
    built = {"workspace": workspace}
    model = AutoModelForMaskedLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)

    # One whole word from the middle of each paragraph of the test split, which nothing has seen.
    documents = (row["text"] for row in rows(built, "documents") if row["split"] == "test")
    paragraphs = [line.split() for text in documents for line in text.split("\n")]
    cases = [
        [tokenizer.encode(t, add_special_tokens=False) for t in parts]
        for words in paragraphs
        if len(words) > 20 and words[10].isalpha()
        for parts in [(" ".join(words[:10]), f" {words[10]}", " " + " ".join(words[11:21]))]
    ]

    @torch.no_grad()
    def losses(context, word):
        before, after = context[0][-20:], context[2][:20]
        ids = [*before, *[tokenizer.mask_token_id] * len(word), *after]
        ids = torch.tensor([[tokenizer.cls_token_id, *ids, tokenizer.sep_token_id]])
        logits = model(ids).logits[ids == tokenizer.mask_token_id]
        return torch.nn.functional.cross_entropy(logits, torch.tensor(word), reduction="none")

    in_context, out_of_context = (
        torch.cat([losses(cases[n - shift], case[1]) for n, case in enumerate(cases)]).mean().item()
        for shift in (0, len(cases) // 2)
    )
    counts = token_frequencies(manifest(built, "shards").parts)
    frequency = -np.log(counts[[id for case in cases for id in case[1]]] / counts.sum()).mean()
    print(f"{len(cases)} words: {in_context=:.2f} {frequency=:.2f} {out_of_context=:.2f}")
    assert len(cases) > 500
    assert in_context < frequency - 0.5
    assert out_of_context > frequency

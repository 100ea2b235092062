import math
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from helpers import build, rows, sentences
from textmill.schemas.errors import TextmillError
from textmill.trainers import load
from textmill.trainers.language.ngram import arpa
from textmill.trainers.language.ngram.smoothing import FALLBACK_DISCOUNTS, estimate_discounts
from textmill.transforms.tokens import lm_ngrams

WORDS = {"split": "whitespace", "lowercase": False, "min_count": 1}
VARIANTS = {
    "kn": {"order": 4},
    "kn1": {"order": 1},
    "kn2": {"order": 2},
    "pruned": {"order": 4, "prune": [0, 1, 2]},
    "backoff": {"order": 4, "smoothing": "backoff"},
    "pruned-backoff": {"order": 4, "smoothing": "backoff", "prune": [0, 0, 1]},
    "delta": {"order": 4, "smoothing": "add-delta", "delta": 0.5},
    "subwords": {"order": 3, "tokens": "subwords"},
}


def zipf_lines(count, seed):
    draw = random.Random(seed)
    words = [f"w{n}" if n % 10 != 3 else f"w{n:030}" for n in range(150)]
    weights = [(n + 1) ** -1.5 for n in range(150)]
    return [" ".join(draw.choices(words, weights, k=draw.randint(1, 9))) for _ in range(count)]


LINES = zipf_lines(500, seed=0)
UNSEEN = [*zipf_lines(40, 1), "w0 strange w1"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ngram")
    for number in range(2):  # documents of several lines, some of them blank
        (folder / f"{number}.txt").write_text(
            "\n".join(LINES[number::2]).replace("w9\n", "w9\n \n")
        )
    sources = [str(folder / "*.txt")]
    recipe = {
        "workspace": str(folder / "workspace"),
        "corpus": {"sources": sources, "validation": 0, "dedup": "none", "documents": "file"},
        "words": WORDS,
        "tokenizer": {"size": 300},
        "models": {name: {"method": "ngram", **keys} for name, keys in VARIANTS.items()},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lm_ngrams, "RANGE_ROWS", 200)
        patch.setattr(arpa, "LINES_PER_TASK", 100)
        return build(recipe).models


def count_ngrams(order):
    raw = Counter()
    for words in (("<s>", *line.split(), "</s>") for line in LINES):
        for end in range(2, len(words) + 1):
            raw.update(words[start:end] for start in range(max(0, end - order), end))
    return raw


def kneser_ney(order):
    """Returns p(word | history), transcribed from the definition."""
    raw = count_ngrams(order)
    following = defaultdict(dict)
    before = Counter(gram[1:] for gram in raw)
    adjusted = {g: n if len(g) == order or g[0] == "<s>" else before[g] for g, n in raw.items()}
    for gram, count in adjusted.items():
        following[gram[:-1]][gram[-1]] = count

    def probability(word, history):
        lower = probability(word, history[1:]) if history else 1 / (len(following[()]) + 1)
        seen = following.get(history)
        if not seen:
            return lower
        discount = discounts[len(history)]
        freed = sum(discount[min(n, 3)] for n in seen.values())
        count = seen.get(word, 0)
        return (count - discount[min(count, 3)] + freed * lower) / sum(seen.values())

    sizes = Counter((len(gram), count) for gram, count in adjusted.items())
    spectra = (np.array([sizes[k, n] for n in (1, 2, 3, 4)]) for k in range(1, order + 1))
    discounts = [(0, *(estimate_discounts(spectrum) or FALLBACK_DISCOUNTS)) for spectrum in spectra]
    return probability


def by_formula(probability, line, order):
    words = ("<s>", *line.split(), "</s>")
    return [
        math.log(probability(w, words[max(0, n + 1 - order) : n])) for n, w in enumerate(words)
    ][1:]


def test_the_worked_discounts():
    assert estimate_discounts(np.array([10, 5, 3, 2])) == pytest.approx((0.5, 1.1, 5 / 3))
    assert estimate_discounts(np.array([10, 0, 3, 2])) is None
    assert estimate_discounts(np.array([10, 1, 30, 2])) is None


@pytest.mark.parametrize("name", ["kn", "kn1", "kn2"])
def test_kneser_ney_follows_its_definition(models, name):
    model = load(models[name])
    order = VARIANTS[name]["order"]
    probability = kneser_ney(order)

    for line, log_probs in zip(UNSEEN, model.token_log_probs(model.tokenize(UNSEEN)), strict=True):
        assert log_probs == pytest.approx(by_formula(probability, line, order), abs=1e-5)


def test_add_delta_follows_its_definition(models):
    model = load(models["delta"])
    raw = count_ngrams(4)

    def probability(word, history):
        total = sum(count for gram, count in raw.items() if gram[:-1] == history)
        return (raw[*history, word] + 0.5) / (total + 0.5 * len(model.tokens))

    for line, log_probs in zip(
        UNSEEN[:9], model.token_log_probs(model.tokenize(UNSEEN[:9])), strict=True
    ):
        assert log_probs == pytest.approx(by_formula(probability, line, 4), abs=1e-5)


def test_backoff_gives_a_seen_ngram_its_discounted_count(models):
    model = load(models["backoff"])
    raw = count_ngrams(4)
    spectrum = Counter(count for gram, count in raw.items() if len(gram) == 4)
    discount = estimate_discounts(np.array([spectrum[n] for n in (1, 2, 3, 4)]))[2]
    total = sum(count for gram, count in raw.items() if gram[:-1] == ("w0",) * 3)

    [log_probs] = model.token_log_probs(model.tokenize(["w0 w0 w0 w1"]))

    assert math.exp(log_probs[3]) == pytest.approx((raw["w0", "w0", "w0", "w1"] - discount) / total)


@pytest.mark.parametrize("name", VARIANTS)
def test_every_history_sums_to_one_and_agrees_with_scoring(models, name):
    model = load(models[name])
    texts = model.tokenize(UNSEEN)
    for text, log_probs in zip(texts, model.token_log_probs(texts), strict=True):
        step = model.start_decoding()
        inputs = [model.end, *text.ids[:-1]]
        stepwise = np.vstack([step(np.zeros(1, int), np.array([[id]])) for id in inputs])
        assert np.exp(stepwise).sum(axis=1) == pytest.approx(1, abs=1e-4)
        assert stepwise[range(len(inputs)), text.ids] == pytest.approx(log_probs, abs=1e-4)


def test_pruning_keeps_the_ngrams_above_each_count(models):
    kept = Counter(len(g) for g, n in count_ngrams(4).items() if n > min(len(g) - 1, 2))

    sizes = [len(level.tokens) for level in load(models["pruned"]).levels]

    assert sizes == [kept[1] + 1, kept[2], kept[3], kept[4]]


@pytest.mark.parametrize("name", [name for name in VARIANTS if name != "kn1"])
def test_kenlm_gives_the_same_scores(models, name):
    theirs = pytest.importorskip("kenlm").Model(str(models[name] / "model.arpa"))
    ours = load(models[name])
    texts = ours.tokenize(UNSEEN)

    for text, log_probs in zip(texts, ours.token_log_probs(texts), strict=True):
        line = " ".join(map(ours.tokens.tokenizer.id_to_token, text.ids[:-1]))
        their_log10_probs = [log10_prob for log10_prob, *_ in theirs.full_scores(line)]
        assert their_log10_probs == pytest.approx(log_probs / math.log(10), abs=1e-5)


@pytest.mark.slow
def test_words_that_look_like_the_formats_own_stay_words(corpus_of):
    kenlm = pytest.importorskip("kenlm")
    recipe = corpus_of(
        ["<s> </s> a\x01b \\<s>"] * 3, words=WORDS, models={"m": {"method": "ngram"}}
    )
    result = build(recipe)

    assert load(result.models["m"]).generate() == "<s> </s> a\x01b \\<s>"
    theirs = kenlm.Model(str(result.models["m"] / "model.arpa"))
    orders = [order for _, order, _ in theirs.full_scores(r"\<s> \</s> \a\x01b \\<s>")]
    assert orders == [2, 3, 4, 5, 5]
    assert "give no discounts" in result.metrics["m"]["notes"][0]
    assert sum(row["count"] for row in rows(recipe, "ngrams")) == 15


@pytest.mark.slow
def test_held_out_text_is_scored_and_not_counted(recipe):
    recipe["models"] = {"m": {"method": "ngram", "order": 2}}
    result = build(recipe)
    texts = [row["text"] for row in rows(recipe, "documents") if row["split"] == "validation"]
    scores = load(result.models["m"]).score(texts)

    assert result.metrics["m"]["held_out"] == {
        "perplexity": pytest.approx(load(result.models["m"]).perplexity(texts)),
        "tokens": sum(score.tokens for score in scores),
    }
    everything = sum(len(text.split()) + 1 for text in sentences(300))
    held_out = sum(score.tokens for score in scores)
    assert sum(row["count"] for row in rows(recipe, "ngrams")) == everything - held_out


@pytest.mark.parametrize("prune", [[1], [0, 2, 1], [0] * 6])
def test_pruning_that_cannot_be_is_refused(recipe, prune):
    with pytest.raises(TextmillError, match="prune"):
        build(recipe | {"models": {"m": {"method": "ngram", "prune": prune}}})


@pytest.mark.slow
def test_wikitext_2_has_kenlms_perplexity(data, tmp_path):
    import gzip

    files = {
        split: data / f"corpus/wikitext-2/wiki.{split}.tokens.gz" for split in ("train", "test")
    }
    corpus = {
        "sources": [str(files["train"])],
        "validation": 0,
        "dedup": "none",
        "normalize": "none",
    }
    recipe = {"workspace": str(tmp_path), "corpus": corpus, "words": WORDS}
    model = load(build(recipe | {"models": {"m": {"method": "ngram"}}}).models["m"])

    [score] = model.score(gzip.decompress(files["test"].read_bytes()).decode())

    assert (score.tokens, score.perplexity) == (244_102, pytest.approx(224.81, rel=1e-3))

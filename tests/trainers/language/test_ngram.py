import math
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from helpers import build, rows, sentences
from textmill.schemas.errors import TextmillError
from textmill.trainers import load
from textmill.trainers.language.ngram.smoothing import FALLBACK, discounts_of
from textmill.transforms.tokens import lm_ngrams

WORDS = {"split": "whitespace", "lowercase": False, "min_count": 1}
KINDS = {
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
    draw, words = random.Random(seed), [f"w{n}" for n in range(150)]
    weights = [(n + 1) ** -1.5 for n in range(150)]
    return [" ".join(draw.choices(words, weights, k=draw.randint(1, 9))) for _ in range(count)]


LINES, UNSEEN = zipf_lines(500, 0), [*zipf_lines(40, 1), "w0 strange w1"]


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
        "models": {name: {"method": "ngram", **keys} for name, keys in KINDS.items()},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lm_ngrams, "RANGE_ROWS", 200)
        return build(recipe).models


def counted(order):
    raw = Counter()
    for words in (("<s>", *line.split(), "</s>") for line in LINES):
        for end in range(2, len(words) + 1):
            raw.update(words[start:end] for start in range(max(0, end - order), end))
    return raw


def kneser_ney(order):
    """Straight from the definition."""
    raw, following = counted(order), defaultdict(dict)
    before = Counter(gram[1:] for gram in raw)
    adjusted = {g: n if len(g) == order or g[0] == "<s>" else before[g] for g, n in raw.items()}
    for gram, count in adjusted.items():
        following[gram[:-1]][gram[-1]] = count

    def chance(word, history):
        lower = chance(word, history[1:]) if history else 1 / (len(following[()]) + 1)
        if not (seen := following.get(history)):
            return lower
        discount = discounts[len(history)]
        freed = sum(discount[min(n, 3)] for n in seen.values())
        own = seen.get(word, 0)
        return (own - discount[min(own, 3)] + freed * lower) / sum(seen.values())

    sizes = Counter((len(gram), count) for gram, count in adjusted.items())
    spectra = (np.array([sizes[k, n] for n in (1, 2, 3, 4)]) for k in range(1, order + 1))
    discounts = [(0, *(discounts_of(each) or FALLBACK)) for each in spectra]
    return chance


def by_formula(chance, line, order):
    words = ("<s>", *line.split(), "</s>")
    return [math.log(chance(w, words[max(0, n + 1 - order) : n])) for n, w in enumerate(words)][1:]


def test_the_worked_discounts():
    assert discounts_of(np.array([10, 5, 3, 2])) == pytest.approx((0.5, 1.1, 5 / 3))
    assert discounts_of(np.array([10, 0, 3, 2])) is None
    assert discounts_of(np.array([10, 1, 30, 2])) is None


@pytest.mark.parametrize("name", ["kn", "kn1", "kn2"])
def test_kneser_ney_follows_its_definition(models, name):
    model, order = load(models[name]), KINDS[name]["order"]
    chance = kneser_ney(order)

    for line, logs in zip(UNSEEN, model.log_chances(model.read(UNSEEN)), strict=True):
        assert logs == pytest.approx(by_formula(chance, line, order), abs=1e-5)


def test_add_delta_follows_its_definition(models):
    model, raw = load(models["delta"]), counted(4)

    def chance(word, history):
        total = sum(count for gram, count in raw.items() if gram[:-1] == history)
        return (raw[*history, word] + 0.5) / (total + 0.5 * len(model.tokens))

    for line, logs in zip(UNSEEN[:9], model.log_chances(model.read(UNSEEN[:9])), strict=True):
        assert logs == pytest.approx(by_formula(chance, line, 4), abs=1e-5)


def test_backoff_gives_a_seen_ngram_its_discounted_count(models):
    model, raw = load(models["backoff"]), counted(4)
    spectrum = Counter(count for gram, count in raw.items() if len(gram) == 4)
    discount = discounts_of(np.array([spectrum[n] for n in (1, 2, 3, 4)]))[2]
    total = sum(count for gram, count in raw.items() if gram[:-1] == ("w0",) * 3)

    [logs] = model.log_chances(model.read(["w0 w0 w0 w1"]))

    assert math.exp(logs[3]) == pytest.approx((raw["w0", "w0", "w0", "w1"] - discount) / total)


@pytest.mark.parametrize("name", KINDS)
def test_every_history_sums_to_one_and_agrees_with_scoring(models, name):
    model = load(models[name])
    for text, logs in zip(texts := model.read(UNSEEN), model.log_chances(texts), strict=True):
        read = model.reader()
        for before, token, log in zip([model.end, *text.ids], text.ids, logs, strict=False):
            [found] = read(np.zeros(1, int), np.array([[before]]))
            assert (np.exp(found).sum(), found[token]) == pytest.approx((1, log), abs=1e-4)


def test_pruning_keeps_the_ngrams_above_each_count(models):
    kept = Counter(len(g) for g, n in counted(4).items() if n > min(len(g) - 1, 2))

    sizes = [len(tier.tokens) for tier in load(models["pruned"]).tiers]

    assert sizes == [kept[1] + 1, kept[2], kept[3], kept[4]]


@pytest.mark.parametrize("name", [name for name in KINDS if name != "kn1"])
def test_kenlm_gives_the_same_scores(models, name):
    theirs = pytest.importorskip("kenlm").Model(str(models[name] / "model.arpa"))
    ours = load(models[name])

    for text, logs in zip(texts := ours.read(UNSEEN), ours.log_chances(texts), strict=True):
        line = " ".join(map(ours.tokens.tokenizer.id_to_token, text.ids[:-1]))
        assert [each[0] for each in theirs.full_scores(line)] == pytest.approx(
            logs / math.log(10), abs=1e-5
        )


def test_words_that_look_like_the_formats_own_stay_words(corpus_of):
    kenlm = pytest.importorskip("kenlm")
    recipe = corpus_of(
        ["<s> </s> a\x01b \\<s>"] * 3, words=WORDS, models={"m": {"method": "ngram"}}
    )
    result = build(recipe)

    assert load(result.models["m"]).generate() == "<s> </s> a\x01b \\<s>"
    theirs = kenlm.Model(str(result.models["m"] / "model.arpa"))
    assert [own[1] for own in theirs.full_scores(r"\<s> \</s> \a\x01b \\<s>")] == [2, 3, 4, 5, 5]
    assert "give no discounts" in result.metrics["m"]["notes"][0]
    assert sum(row["count"] for row in rows(recipe, "ngrams")) == 15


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
    assert sum(row["count"] for row in rows(recipe, "ngrams")) == everything - sum(
        s.tokens for s in scores
    )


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

"""Skip-gram, CBOW and fastText beside their peers, and every word-vector method at its defaults.

Each round has its own seed, and all sides start from the same split text.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import recipe, split_text, warm_up
from .vectors import WORDS, gensim_scores

EQUAL = {"dim": 100, "window": 5, "negatives": 5, "sample": 1e-4, "epochs": 5}
RATES = {"skipgram": 0.025, "cbow": 0.05, "fasttext": 0.05}
METHODS = "skipgram cbow fasttext glove ppmi lsa hal coals hellinger sense-clusters sense-atoms"
OURS = "models/v/vectors.txt"


def _prepare(methods: list[str], setting: Setting) -> None:
    split_text(setting)
    for method in methods:
        warm_up(setting, "v", models={"v": {"method": method}}, tracking=[])


def textmill(model: dict[str, Any], setting: Setting, clock: Clock) -> None:
    """The whole command. Its training is timed up to the saved and scored vectors."""
    source, words = (
        ([split_text(setting)], WORDS) if model["method"] != "lsa" else (setting.corpus, {})
    )
    fields = recipe(setting, source, setting.scratch, models={"v": model}, words=words)
    (path := setting.scratch / "recipe.yaml").write_text(
        json.dumps(fields | {"seed": setting.seed})
    )
    with clock.running():
        subprocess.run(
            [Path(sys.executable).with_name("textmill"), "run", path, "--local"], check=True
        )
    stages = json.loads((setting.scratch / "workspace.json").read_bytes())["stages"]
    clock.training = stages["v"]["seconds"]


def gensim(keys: dict[str, Any], setting: Setting, clock: Clock) -> None:
    """In `corpus_file` mode, which is its fastest."""
    with clock.running():
        from gensim.models import Word2Vec

        text = str(split_text(setting))
        model = Word2Vec(workers=setting.threads, seed=setting.seed + 1, **keys)
        model.build_vocab(corpus_file=text)
        with (training := Clock()).running():
            sizes = {"total_words": model.corpus_total_words, "total_examples": model.corpus_count}
            model.train(corpus_file=text, epochs=model.epochs, **sizes)
        model.wv.save_word2vec_format(setting.scratch / "vectors.txt")
    clock.training = training.seconds


def fasttext(setting: Setting, clock: Clock) -> None:
    """Its training cannot be timed apart from reading the vocabulary and setting up its table."""
    with clock.running():
        import fasttext

        keys = {
            "dim": 100,
            "ws": 5,
            "neg": 5,
            "t": EQUAL["sample"],
            "epoch": 5,
            "lr": RATES["fasttext"],
        }
        with (training := Clock()).running():
            model = fasttext.train_unsupervised(
                str(split_text(setting)), thread=setting.threads, verbose=0, **keys
            )
        lines = (
            f"{word} {' '.join(map('{:.5g}'.format, model[word].tolist()))}\n"
            for word in model.words
        )
        (setting.scratch / "vectors.txt").write_text(
            f"{len(model.words)} 100\n{''.join(lines)}", "utf-8"
        )
    clock.training = training.seconds


def own_scores(setting: Setting) -> str:
    from textmill.trainers import load
    from textmill.trainers.vectors.scores import WordTests

    found = WordTests.from_files([str(setting.data / "eval/words")]).score(
        load(setting.scratch / "models/v")
    )
    similarity, analogies = found["similarity"], found["analogies"]["questions-words"]["accuracy"]
    names = "wordsim353", "simlex999", "men", "rw"
    listed = ", ".join(f"{name} {similarity[name]['spearman']:.3f}" for name in names)
    return f"{listed} on {similarity['rw']['coverage']:.1%}, analogies {analogies:.1%}"


def _ours(model: dict[str, Any]) -> Contender:
    return Contender(partial(textmill, model), partial(gensim_scores, OURS))


def _gensim(**keys: Any) -> Contender:
    return Contender(partial(gensim, keys), partial(gensim_scores, "vectors.txt"), "gensim")


def equal_benchmark(method: str) -> Benchmark:
    theirs = {"sg": int(method == "skipgram"), "sample": EQUAL["sample"], "alpha": RATES[method]}
    peer = {"gensim": _gensim(**theirs)}
    if method == "fasttext":
        peer = {"fastText": Contender(fasttext, partial(gensim_scores, "vectors.txt"), "fasttext")}
    return Benchmark(
        "text to saved vectors at equal settings, with start-up",
        partial(_prepare, [method]),
        {"textmill": _ours({"method": method, "rate": RATES[method], **EQUAL})} | peer,
    )


DEFAULTS = Benchmark(
    "text to saved vectors, each at its own defaults, with start-up",
    partial(_prepare, ["skipgram"]),
    {f"textmill {method}": _ours({"method": method}) for method in ("skipgram", "cbow")}
    | {"gensim": _gensim()},
)
EVERY_METHOD = Benchmark(
    "text to saved vectors at the defaults, with start-up",
    partial(_prepare, METHODS.split()),
    {m: Contender(partial(textmill, {"method": m}), own_scores) for m in METHODS.split()},
)

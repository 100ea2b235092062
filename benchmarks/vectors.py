"""Counts and GloVe, beside Stanford's programs. Both start from the same split text."""

import subprocess
from functools import partial
from pathlib import Path
from typing import Any

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import artifact, recipe, run_command, split_text, warm_up

MODELS = {"v": {"method": "glove", "dim": 100, "window": 10, "epochs": 15, "x_max": 10}}
WORDS = {"min_count": 5, "split": "whitespace"}


def _prepare(setting: Setting) -> None:
    split_text(setting)
    warm_up(setting, "v", models=MODELS)


def _recipe(setting: Setting) -> dict[str, Any]:
    return recipe(setting, [split_text(setting)], setting.scratch, models=MODELS, words=WORDS)


def textmill_command(stage: str, setting: Setting, clock: Clock) -> None:
    run_command(setting, clock, _recipe(setting), "--local", "--stage", stage)


def textmill_started(setting: Setting, clock: Clock) -> None:
    from textmill.flows import run

    warm_up(setting, "cooccurrence")
    with clock.running():
        run(_recipe(setting), local=True, stage="cooccurrence")


def stanford(programs: int, setting: Setting, clock: Clock) -> None:
    """The first so many of the four, with the memory that the authors' demo gives them."""
    text, glove = split_text(setting), MODELS["v"]
    train = (
        f"-input-file shuffled -vocab-file vocabulary -save-file vectors -threads {setting.threads}"
    )
    train += f" -vector-size {glove['dim']} -iter {glove['epochs']} -x-max {glove['x_max']}"
    steps = [
        (f"vocab_count -min-count {WORDS['min_count']}", text, "vocabulary"),
        (f"cooccur -memory 4 -vocab-file vocabulary -window-size {glove['window']}", text, "cells"),
        ("shuffle -memory 4 -seed 1", "cells", "shuffled"),
        (f"glove {train} -binary 0 -write-header 1 -seed 1", "vocabulary", "log"),
    ]
    for line, source, sink in steps[:programs]:
        program, *options = line.split()
        command = [Path(setting.glove or "", program).absolute(), *options, "-verbose", "0"]
        with (
            (setting.scratch / source).open("rb") as stdin,
            (setting.scratch / sink).open("wb") as stdout,
            clock.running(),
        ):
            subprocess.run(command, stdin=stdin, stdout=stdout, cwd=setting.scratch, check=True)


def _our_cells(setting: Setting) -> str:
    return f"{artifact(setting, 'cooccurrence', 'scratch').counters['cells']:,} cells"


def _their_cells(setting: Setting) -> str:
    return f"{(setting.scratch / 'cells').stat().st_size // 16:,} cells"


def gensim_scores(path: str, setting: Setting) -> str:
    """gensim judges both."""
    from gensim.models import KeyedVectors

    vectors = KeyedVectors.load_word2vec_format(setting.scratch / path)
    sets = setting.data / "eval/words"
    wordsim, simlex = (
        vectors.evaluate_word_pairs(sets / name)[1].statistic
        for name in ("wordsim353.tsv", "simlex999.txt")
    )
    analogies = vectors.evaluate_word_analogies(
        sets / "questions-words.txt", restrict_vocab=30_000
    )[0]
    return f"WordSim-353 {wordsim:.3f}, SimLex-999 {simlex:.3f}, analogies {analogies:.1%}"


COUNTS = Benchmark(
    "text to co-occurrence counts, window 10",
    _prepare,
    {
        "textmill": Contender(partial(textmill_command, "cooccurrence"), _our_cells),
        "textmill less start-up": Contender(textmill_started, _our_cells),
        "Stanford": Contender(partial(stanford, 2), _their_cells, "--glove"),
    },
)
GLOVE = Benchmark(
    "text to saved vectors, 100 wide, 15 epochs, with start-up",
    _prepare,
    {
        "textmill": Contender(
            partial(textmill_command, "v"), partial(gensim_scores, "models/v/vectors.txt")
        ),
        "Stanford": Contender(
            partial(stanford, 4), partial(gensim_scores, "vectors.txt"), "--glove"
        ),
    },
)

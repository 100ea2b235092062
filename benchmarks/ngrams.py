"""A 5-gram Kneser-Ney model, from a text file to an ARPA file, beside KenLM's `lmplz`."""

import subprocess
from itertools import islice
from pathlib import Path

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import recipe, run_command, split_text, warm_up

KEYS = {"models": {"m": {"method": "ngram"}}, "words": {"min_count": 1, "split": "whitespace"}}


def _prepare(setting: Setting) -> None:
    split_text(setting)
    warm_up(setting, "m", **KEYS)


def _sizes(path: Path) -> str:
    with path.open(encoding="utf-8") as file:
        return " + ".join(f"{int(line.partition('=')[2]):,}" for line in islice(file, 1, 6))


def textmill(setting: Setting, clock: Clock) -> str:
    fields = recipe(setting, [split_text(setting)], setting.scratch / "workspace", **KEYS)
    run_command(setting, clock, fields, "--local")
    return _sizes(setting.scratch / "workspace/models/m/model.arpa")


def lmplz(setting: Setting, clock: Clock) -> str:
    files = ["--text", split_text(setting), "--arpa", setting.scratch / "model.arpa"]
    with clock.running():
        subprocess.run(["lmplz", "-o", "5", "-S", "2G", "-T", setting.scratch, *files], check=True)
    return _sizes(files[-1])


NGRAM = Benchmark(
    "a 5-gram Kneser-Ney model, from text to ARPA, with start-up",
    _prepare,
    {"textmill": Contender(textmill), "lmplz": Contender(lmplz, needs="lmplz")},
)

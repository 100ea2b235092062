"""What Prefect and Ray add to a recipe of three small models."""

from functools import partial
from itertools import islice

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import run_command, texts

ARTICLES = 150
MODELS = {
    "vectors": {"method": "skipgram", "epochs": 1},
    "encoder": {"method": "spanbert", "steps": 20},
    "language": {"method": "gpt", "steps": 20},
}


def three_models(options: list[str], setting: Setting, clock: Clock) -> None:
    source = setting.scratch / "text.txt"
    source.write_text("\n".join(islice(texts(setting), ARTICLES)), "utf-8")
    fields = {"workspace": str(setting.scratch / "w"), "corpus": {"sources": [str(source)]}}
    run_command(setting, clock, fields | {"models": MODELS}, *options)


START_UP = Benchmark(
    "three small models, with and without Prefect and Ray",
    lambda _: None,
    {
        "textmill": Contender(partial(three_models, [])),
        "with --local": Contender(partial(three_models, ["--local"])),
    },
)

"""Large knowledge bases: the time that linking takes, and the memory."""

import random
import re
from collections import Counter
from functools import partial
from itertools import islice
from typing import Any

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import artifact, recipe, texts, warm_up
from .public_knowledge import wikidata_sample

_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+){0,2}")


def write_entities(size: int, setting: Setting) -> None:
    """Real entities, then the corpus's own capitalised runs, then new pairs of their words.

    Each has a name and an alias, so the table has twice as many of those.
    """
    if (path := setting.folder / f"entities-{size}.tsv").exists():
        return
    real = {
        entity["name"]: entity.get("description") for entity in wikidata_sample(setting.data)[0]
    }
    found = Counter(name for text in texts(setting) for name in _NAME.findall(text))
    names = [*dict.fromkeys([*real, *(name for name, count in found.items() if count > 1)])]
    words, draw = sorted({word for name in found for word in name.split()}), random.Random(0)
    about = [text for text in real.values() if text]
    with path.with_suffix(".part").open("w", encoding="utf-8") as file:
        print("id\tname\taliases\tdescription", file=file)
        for number in range(size):
            name = names[number] if number < len(names) else " ".join(draw.choices(words, k=2))
            alias = draw.choice(names) if number % 20 == 0 else " ".join(draw.choices(words, k=3))
            print(f"E{number}\t{name}\t{alias}\t{draw.choice(about)}".replace('"', ""), file=file)
    path.with_suffix(".part").rename(path)
    (setting.folder / "two.tsv").write_text(
        "".join(islice(path.open(encoding="utf-8"), 3)), "utf-8"
    )


def link(setting: Setting, clock: Clock) -> str:
    """Times the whole `mentions` stage: the table of aliases, the profiles and the linking."""
    from textmill.flows import run

    warm_up(setting, "mentions", knowledge={"entities": str(setting.folder / "two.tsv")})
    knowledge = {"entities": str(setting.folder / "entities-500000.tsv")}
    fields = recipe(setting, setting.corpus, setting.scratch / "w", knowledge=knowledge)
    for stage in ("documents", "entities"):
        run(fields, local=True, stage=stage)
    with clock.running():
        run(fields, local=True, stage="mentions")
    return f"{artifact(setting, 'mentions', 'scratch/w').counters['mentions']:,} mentions"


def to_shards(setting: Setting, clock: Clock) -> None:
    from textmill.flows import run

    warm_up(setting, "shards")
    with clock.running():
        run(recipe(setting, setting.corpus, setting.scratch / "w"), local=True, stage="shards")


def large_base_recipe(name: str, setting: Setting) -> dict[str, Any]:
    knowledge = {"entities": str(setting.folder / name)}
    fields = recipe(setting, setting.corpus, setting.scratch / "w", knowledge=knowledge)
    fields["compute"]["memory"] = "4GB"
    return fields


def within_memory(name: str, setting: Setting, clock: Clock) -> str:
    from textmill.flows import run

    with clock.running():
        run(large_base_recipe(name, setting), local=True)
    return f"{artifact(setting, 'entities', 'scratch/w').counters['entities']:,} entities"


ALIASES = Benchmark(
    "linking a million aliases, beside raw text to shards",
    partial(write_entities, 500_000),
    {"textmill, linking": Contender(link), "raw text to shards": Contender(to_shards)},
)
MEMORY = Benchmark(
    "entities and mentions, under compute.memory: 4GB",
    partial(write_entities, 10_000_000),
    {
        "textmill on ten million": Contender(partial(within_memory, "entities-10000000.tsv")),
        "two entities": Contender(partial(within_memory, "two.tsv")),
    },
)

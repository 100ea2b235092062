"""Every data stage and one epoch of GloVe within 1 GB, on the corpus and on ten times as much."""

from functools import partial
from itertools import islice

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import artifact, recipe, texts
from .varied_corpus import varied_files

COPIES = 10


def _write_copies(setting: Setting) -> None:
    varied_files(setting, COPIES)
    (setting.folder / "few.txt").write_text("\n".join(islice(texts(setting), 3)), "utf-8")


def within_a_gigabyte(copies: int, local: bool, setting: Setting, clock: Clock) -> str:
    from textmill.flows import run

    sources = varied_files(setting, copies)
    models = {"v": {"method": "glove", "epochs": 1}, "e": {"method": "spanbert"}}
    fields = recipe(setting, sources or [setting.folder / "few.txt"], setting.scratch / "w")
    fields["corpus"] |= {"dedup": "near", "validation": 0.01}
    fields["compute"]["memory"] = "1GB"
    with clock.running():
        for stage in ("masks", "v"):
            run(fields | {"models": models}, local=local, stage=stage)
    words, cells = (artifact(setting, s, "scratch/w").counters for s in ("words", "cooccurrence"))
    return f"{words['vocabulary']:,} words in the vocabulary, {cells['cells']:,} cells"


def memory_benchmark(local: bool) -> Benchmark:
    """What three articles take is what the processes take when idle, with the libraries loaded."""
    sizes = {"textmill on the corpus": 1, "ten times as much": COPIES, "three articles": 0}
    return Benchmark(
        f"all data stages and an epoch, {'in one process' if local else 'on Prefect and Ray'}",
        _write_copies,
        {name: Contender(partial(within_a_gigabyte, n, local)) for name, n in sizes.items()},
    )

"""Every data stage and one epoch of GloVe within 1 GB, on the corpus and on ten times as much."""

import gzip
import json
import random
import re
from collections import Counter
from functools import partial
from itertools import islice

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import artifact, recipe, texts

COPIES = 10
FIXED_WORDS, NEIGHBOURS = 100, 100
RARE = 20
_WORD = re.compile(r"([^\W_]+)")


def _substitutes(counts: Counter[str], copy: int) -> dict[str, str]:
    """Words trade places with others about as common, and half of the rare ones become new words.

    So the frequencies stay Zipf's, while the vocabulary and the pairs grow.
    """
    draw, words = random.Random(copy), [word for word, _ in counts.most_common()][FIXED_WORDS:]
    groups = (words[start : start + NEIGHBOURS] for start in range(0, len(words), NEIGHBOURS))
    traded = [word for group in groups for word in draw.sample(group, len(group))]
    return {
        old: f"{new}q{chr(ord('a') + copy)}" if counts[new] < RARE and draw.random() < 0.5 else new
        for old, new in zip(words, traded, strict=True)
    }


def _write_copies(setting: Setting) -> None:
    if (few := setting.folder / "few.txt").exists():
        return
    counts = Counter(word for text in texts(setting) for word in _WORD.findall(text.lower()))
    for copy in range(COPIES):
        substitute = _substitutes(counts, copy) if copy else {}
        substitute |= {old.title(): new.title() for old, new in substitute.items()}
        with gzip.open(setting.folder / f"varied-{copy}.jsonl.gz", "wt", compresslevel=3) as file:
            for pieces in map(_WORD.split, texts(setting)):
                text = "".join(map(substitute.get, pieces, pieces))
                print(json.dumps({"text": text}), file=file)
    few.write_text("\n".join(islice(texts(setting), 3)), "utf-8")


def within_a_gigabyte(copies: int, local: bool, setting: Setting, clock: Clock) -> str:
    from textmill.flows import run

    sources = [setting.folder / f"varied-{copy}.jsonl.gz" for copy in range(copies)]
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

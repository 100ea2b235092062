"""Near-duplicate removal, on the corpus and on edited copies of some of its articles."""

import json
import random
import re
from collections.abc import Iterator
from pathlib import Path

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import recipe, texts

SHINGLE, BANDS, ROWS = 5, 14, 8
COPIES, FILES = 1000, 8
LEAST_SIMILARITY, MOST_SIMILARITY = 0.9, 0.95


def _shingles(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"[^\W_]+", text.lower())
    return set(zip(*(words[at:] for at in range(SHINGLE)), strict=False))


def _copies(originals: list[str]) -> Iterator[tuple[str, str]]:
    """Words are replaced at random, until the exact similarity is only a little over 0.9."""
    draw, planted = random.Random(0), 0
    for number in draw.sample(range(len(originals)), len(originals)):
        words, before = originals[number].split(" "), _shingles(originals[number])
        for at in draw.sample(range(len(words)), round(len(words) * draw.uniform(0.005, 0.011))):
            words[at] = f"edit{at}"
        after = _shingles(copy := " ".join(words))
        similarity = len(before & after) / max(1, len(before | after))
        if LEAST_SIMILARITY <= similarity <= MOST_SIMILARITY:
            yield f"{number}-copy", copy
            if (planted := planted + 1) == COPIES:
                return


def _sources(setting: Setting) -> Path:
    if not (folder := setting.folder / "planted").exists():
        originals = list(texts(setting))
        records = [*((str(n), text) for n, text in enumerate(originals)), *_copies(originals)]
        random.Random(0).shuffle(records)
        (begun := folder.with_suffix(".part")).mkdir(exist_ok=True)
        for number in range(FILES):
            lines = (json.dumps({"id": i, "text": t}) + "\n" for i, t in records[number::FILES])
            (begun / f"{number}.jsonl").write_text("".join(lines))
        begun.rename(folder)
    return folder


def _ids(folder: Path) -> set[str]:
    lines = (line for path in folder.iterdir() for line in path.read_bytes().splitlines())
    return {json.loads(line)["id"] for line in lines}


def _score(setting: Setting, kept: set[str]) -> str:
    """A copy is found if it or its original is dropped. Any other loss counts as a mistake."""
    given = _ids(_sources(setting))
    copied = {name.removesuffix("-copy") for name in given if name.endswith("-copy")}
    found = sum(not {name, f"{name}-copy"} <= kept for name in copied)
    lost = len({name.removesuffix("-copy") for name in given}) - len(
        {name.removesuffix("-copy") for name in kept}
    )
    return f"{found:,} of {len(copied):,} copies found, {lost} other articles dropped"


def remove_textmill(setting: Setting, clock: Clock) -> None:
    from textmill.flows import run

    near = {"dedup": "near", "minhash": {"shingle": SHINGLE, "bands": BANDS, "rows": ROWS}}
    fields = recipe(setting, [_sources(setting)], setting.scratch / "w")
    fields["corpus"] |= near
    with clock.running():
        run(fields, local=True, stage="documents")


def judge_textmill(setting: Setting) -> str:
    from textmill.flows.show.rows import read_rows
    from textmill.schemas.workspace.workspace import Workspace

    rows = read_rows(Workspace(setting.scratch / "w"), "documents")
    return _score(setting, {row["id"] for row in rows})


def remove_datatrove(setting: Setting, clock: Clock) -> None:
    """It splits at spaces here, which is much faster than its default of spaCy."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import dedup
    from datatrove.pipeline.dedup.minhash import MinhashConfig
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.word_tokenizers import WhitespaceTokenizer

    class AtSpaces(WhitespaceTokenizer):
        word_tokenize = staticmethod(str.split)

    config, source = MinhashConfig(SHINGLE, BANDS, ROWS), str(_sources(setting))
    signed, met, lost, out = (str(setting.scratch / n) for n in ("signed", "met", "lost", "out"))
    sign = dedup.MinhashDedupSignature(signed, config, language=AtSpaces())
    write = JsonlWriter(out, compression=None)
    stages = [
        ([JsonlReader(source), sign], setting.threads),
        ([dedup.MinhashDedupBuckets(signed, met, config=config)], BANDS),
        ([dedup.MinhashDedupCluster(met, lost, config)], 1),
        ([JsonlReader(source), dedup.MinhashDedupFilter(lost), write], setting.threads),
    ]
    with clock.running():
        for number, (steps, tasks) in enumerate(stages):
            logs, workers = str(setting.scratch / f"logs-{number}"), min(tasks, setting.threads)
            LocalPipelineExecutor(steps, tasks, workers, logs, start_method="fork").run()


NEAR = Benchmark(
    f"JSON lines to the documents that MinHash keeps, with {BANDS} bands of {ROWS}",
    _sources,
    {
        "textmill": Contender(remove_textmill, judge_textmill),
        "datatrove": Contender(
            remove_datatrove, lambda s: _score(s, _ids(s.scratch / "out")), "datatrove"
        ),
    },
)

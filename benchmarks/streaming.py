"""Feeds the corpus to a workspace bit by bit.

python -m benchmarks.streaming exact    eight batches, an edit and a deletion, against a rebuild
python -m benchmarks.streaming level    200 small batches under `textmill watch`
python -m benchmarks.streaming domain   a refresh on captions, and one on nonsense
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
import yaml

from textmill.flows import refresh, run
from textmill.flows.report.formatting import comparison_line
from textmill.flows.show.rows import read_rows
from textmill.schemas.workspace.workspace import Workspace
from textmill.transforms.text.words.cooccurrence import sum_rows
from textmill.transforms.text.words.matrix import CooccurrenceMatrix

from .refreshing import MODELS, articles, data_stages, write_entities, write_lines

TEXTMILL = Path(sys.executable).with_name("textmill")
BATCHES, ARTICLES_IN_A_BATCH = 200, 3


def exact(data: Path, corpus: list[Path], folder: Path, grow: bool) -> None:
    recipe = _recipe(folder, knowledge=write_entities(data, folder), refresh={"grow": grow})
    # `auto` would keep the share that suits the first file, and a rebuild would choose a smaller.
    recipe["corpus"]["validation"] = 0.01
    files = articles(corpus)
    for number, path in enumerate(corpus):
        shutil.copyfile(path, folder / "inbox" / path.name)
        if number == 4:
            edited = [line.replace(" the ", " a ") for line in files[1][10:]]
            write_lines(folder / "inbox" / corpus[1].name, edited)
        if number == 6:
            (folder / "inbox" / corpus[3].name).unlink()
        data_stages(recipe, refresh=True)
    shutil.copytree(folder / "w/ids", folder / "rebuilt/ids")
    (folder / "rebuilt/logs").mkdir()
    (folder / "rebuilt/logs/textmill.log").touch()
    (folder / "rebuilt/workspace.json").write_text('{"generation": {"kept": 1}}')
    data_stages(recipe | {"workspace": str(folder / "rebuilt")}, refresh=True)
    both = Workspace(folder / "w"), Workspace(folder / "rebuilt")
    for stage in ("words", "mentions"):
        a, b = (sorted(map(json.dumps, read_rows(workspace, stage))) for workspace in both)
        print(f"{stage}: {len(a):,} rows, {'equal' if a == b else 'NOT EQUAL'}")
    a, b = map(_matrix, both)
    is_equal = all(np.array_equal(*pair) for pair in zip(a, b, strict=True))
    print(f"cooccurrence: {a.cells:,} cells, {'equal' if is_equal else 'NOT EQUAL'}")


def _matrix(workspace: Workspace) -> Any:
    words = workspace.record("words").counters["vocabulary"]
    counts = CooccurrenceMatrix(
        workspace.manifest(workspace.record("cooccurrence").path).parts, words
    )
    return sum_rows([counts.rows(each) for each in counts.ranges], 0, words)


def level(data: Path, corpus: list[Path], folder: Path, grow: bool) -> None:
    """The last file comes in small ones. Every fourth is compressed, so it must first settle."""
    models = {"vectors": MODELS["vectors"] | {"epochs": 3}}
    models["encoder"] = MODELS["encoder"] | {"steps": 50}
    keys = {"refresh": {"min_text": "2.4MB", "keep": 1, "grow": grow}, "models": models}
    recipe = _recipe(folder, knowledge=write_entities(data, folder), **keys)
    for path in corpus[:-1]:
        shutil.copyfile(path, folder / "inbox" / path.name)
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    command, workspace = [folder / "recipe.yaml", "--local"], Workspace(folder / "w")
    subprocess.run([TEXTMILL, "run", *command], stdout=subprocess.DEVNULL, check=True)
    for more in ([], ["--local"]) * 3:
        started = time.perf_counter()
        subprocess.run([TEXTMILL, "refresh", command[0], *more], capture_output=True, check=True)
        print(f"refresh {' '.join(more)} with nothing new: {time.perf_counter() - started:.1f} s")
    lines, rows = articles(corpus[-1:])[0], []
    with (folder / "watch.log").open("w") as log:
        watcher = psutil.Popen([TEXTMILL, "watch", *command], stdout=log, stderr=log)
    try:
        for number in range(BATCHES):
            new, lines = lines[:ARTICLES_IN_A_BATCH], lines[ARTICLES_IN_A_BATCH:]
            wanted = workspace.record("documents").counters["documents"] + len(new)
            write_lines(folder / f"inbox/{number}.jsonl{'.gz' * (number % 4 == 3)}", new)
            started = time.perf_counter()
            while not _has(workspace, wanted):
                assert watcher.poll() is None, "the watcher has ended: see watch.log"
                time.sleep(0.05)
            seconds, memory = time.perf_counter() - started, watcher.memory_info()
            files = sum(len(names) for *_, names in os.walk(workspace.root))
            rows.append((seconds, (memory.rss - getattr(memory, "shared", 0)) / 1e6, files))
    finally:
        watcher.terminate()
        watcher.wait()
    print("batches     seconds: median, most    MB: median, most    files: median, most")
    for start in range(0, BATCHES, BATCHES // 4):
        columns = zip(*rows[start : start + BATCHES // 4], strict=True)
        figures = "".join(f"{median(own):14.1f}{max(own):8.1f}" for own in columns)
        print(f"{start + 1:>3} to {start + BATCHES // 4:<3}{figures}")
    print(f"Published: {[workspace.record(name).path for name in models]}")


def _has(workspace: Workspace, documents: int) -> bool:
    stages = workspace.read_state().stages
    paths, ours = {record.path for record in stages.values()}, ("chunks", "lines", "shards")
    inputs = (stages[name].input_paths.values() for name in (*ours, "cooccurrence"))
    is_current = all(paths.issuperset(own) for own in inputs)
    return is_current and stages["documents"].counters["documents"] >= documents


def domain(data: Path, corpus: list[Path], folder: Path, grow: bool) -> None:
    models = {name: {"method": name} for name in ("skipgram", "fasttext", "glove", "ppmi")}
    models["encoder"] = MODELS["encoder"] | {"steps": 1500}
    recipe = _recipe(folder, models=models, refresh={"grow": grow})
    for path in corpus[:3]:
        shutil.copyfile(path, folder / "inbox" / path.name)
    with redirect_stdout(StringIO()):
        run(recipe, local=True)
    shutil.copyfile(data / "eval/multi30k/train.en.gz", folder / "inbox/captions.txt.gz")
    _tell("On captions", recipe)
    draw, words = random.Random(0), " ".join(articles(corpus[3:4])[0][:100]).split()
    draw.shuffle(words)
    nonsense = [" ".join(words[at : at + 100]) for at in range(0, len(words), 100)]
    write_lines(folder / "inbox/nonsense.txt", nonsense)
    _tell("On shuffled words, at 100 times the rate", recipe, "refresh.rate_scale=100")


def _tell(title: str, recipe: dict[str, Any], *overrides: str) -> None:
    with redirect_stdout(StringIO()):
        result = refresh(recipe, overrides, local=True)
    print(title)
    for name, metrics in result.metrics.items():
        refusal = result.refused.get(name)
        verdict = f"refused: {refusal}" if refusal else comparison_line(metrics["refresh"])
        print(f"  {name}: {verdict}", flush=True)


def _recipe(folder: Path, **keys: Any) -> dict[str, Any]:
    (folder / "inbox").mkdir()
    corpus = {"sources": [str(folder / "inbox")]}
    return {"workspace": str(folder / "w"), "corpus": corpus, "models": MODELS, **keys}


def main() -> None:
    trials = {trial.__name__: trial for trial in (exact, level, domain)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streaming", description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--grow", action="store_true", help="set refresh.grow")
    parser.add_argument("--data", type=Path, default=os.environ.get("TEXTMILL_DATA"))
    parser.add_argument("--folder", type=Path, default=Path("runs/benchmarks"))
    given = parser.parse_args()
    if not (corpus := sorted(given.data.glob("corpus/enwiki/*.jsonl.gz")) if given.data else []):
        parser.error("--data must name a folder with corpus/enwiki/*.jsonl.gz")
    shutil.rmtree(
        folder := given.folder.absolute() / f"streaming-{given.trial}", ignore_errors=True
    )
    folder.mkdir(parents=True)
    trials[given.trial](given.data, corpus, folder, given.grow)


if __name__ == "__main__":
    main()

"""What 5% more text costs, beside a rebuild. Only the data stages count, with no masks."""

import gzip
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from .harness import Benchmark, Clock, Contender, Setting
from .public_knowledge import wikidata_sample, write_rows

MODELS = {"vectors": {"method": "glove"}, "encoder": {"method": "spanbert"}}


def articles(corpus: list[Path]) -> list[list[str]]:
    """Each file's lines."""
    return [gzip.decompress(path.read_bytes()).decode().split("\n")[:-1] for path in corpus]


def write_lines(path: Path, lines: list[str]) -> None:
    """Under a hidden name first, as a careful producer does."""
    data = "".join(line + "\n" for line in lines).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(".new").write_bytes(gzip.compress(data, 6) if path.suffix == ".gz" else data)
    path.with_name(".new").replace(path)


def write_entities(data: Path, folder: Path) -> dict[str, str]:
    return {"entities": write_rows(folder / "entities.jsonl", wikidata_sample(data)[0])}


def data_stages(recipe: dict[str, Any], refresh: bool) -> list[str]:
    from textmill.flows.engine.backend import Backend
    from textmill.flows.engine.observer import Observer
    from textmill.flows.engine.run_options import RunOptions
    from textmill.flows.engine.runner import Run
    from textmill.schemas.config.loading import load_recipe

    run = Run(load_recipe(recipe), RunOptions(refresh=refresh, trains=False))
    with run.workspace.locked():
        return run.bring_up_to_date(Backend(run.recipe.compute, Observer()), Observer()).built


def _prepare(setting: Setting) -> None:
    """Every 21st article is the new text."""
    files = articles(setting.corpus)
    for path, lines in zip(setting.corpus, files, strict=True):
        old = [line for number, line in enumerate(lines) if number % 21]
        write_lines(setting.folder / "old" / path.name, old)
    write_lines(setting.folder / "new.jsonl.gz", [line for lines in files for line in lines[::21]])
    write_entities(setting.data, setting.folder)


def _measure(links: bool, cold: bool, refresh: bool, setting: Setting, clock: Clock) -> str:
    def recipe(workspace: str, *sources: str) -> dict[str, Any]:
        return {
            "workspace": str(setting.scratch / workspace),
            "corpus": {"sources": [str(setting.folder / source) for source in sources]},
            "knowledge": {"entities": str(setting.folder / "entities.jsonl")} if links else {},
            "models": MODELS,
            "compute": {"data": {"workers": setting.threads}},
        }

    if not cold:
        data_stages(recipe("w" if refresh else "warm-up", "old"), refresh=False)
    elif refresh:
        command = [sys.executable, "-m", __name__, json.dumps(recipe("w", "old"))]
        subprocess.run(command, check=True)
    with clock.running():
        built = data_stages(recipe("w", "old", "new.jsonl.gz"), refresh)
    stages = json.loads((setting.scratch / "w/workspace.json").read_text())["stages"]
    return ", ".join(f"{name} {stages[name]['seconds']:.2f} s" for name in built)


def cost_benchmark(links: bool, cold: bool) -> Benchmark:
    return Benchmark(
        f"5% more text{', with a linker' * links}, {'with' if cold else 'without'} start-up",
        _prepare,
        {
            "textmill refresh": Contender(partial(_measure, links, cold, True)),
            "a rebuild": Contender(partial(_measure, links, cold, False)),
        },
    )


if __name__ == "__main__":
    data_stages(json.loads(sys.argv[1]), refresh=False)

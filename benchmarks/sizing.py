"""The data stages as Ray tasks under Prefect, and then a training, on 0.1, 1 and 10 GB of text."""

import shutil
from collections import Counter
from functools import partial
from pathlib import Path

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import recipe
from .varied_corpus import varied_files

COPIES = {"0.1 GB": 1, "1 GB": 10, "10 GB": 92}
MODELS = {"v": {"method": "glove"}, "e": {"method": "spanbert", "steps": 300}}


def on_ray(copies: int, setting: Setting, clock: Clock) -> str:
    from textmill.flows import run
    from textmill.flows.ray.local import local_ray
    from textmill.schemas.workspace.workspace import Workspace

    root = setting.scratch / "w"
    fields = recipe(setting, varied_files(setting, copies), root, models=MODELS)
    fields["corpus"] = {"sources": fields["corpus"]["sources"], "dedup": "near"}
    fields["compute"] |= {"ray": "auto", "memory": "4GB"}
    with local_ray(setting.threads), clock.running():
        run(fields, stage="cooccurrence")
        stages = Workspace(root).read_state().stages
        sizes = _bytes_by_stage(root / "data")
        for name in ("lines", "cooccurrence"):  # so that 10 GB of text fit on a disk of 70
            shutil.rmtree(root / "data" / name)
        loss = run(fields, stage="e").metrics["e"]["whole_words"]["mlm"]

    stages |= Workspace(root).read_state().stages
    sizes |= _bytes_by_stage(root / "data")
    lines = [
        f"{name}: {stage.seconds:.1f} s, {sizes[name] / 1e9:.2f} GB, {stage.counters}"
        for name, stage in stages.items()
    ]
    return "\n      ".join([*lines, f"{sizes.total() / 1e9:.2f} GB in all, loss {loss:.2f}"])


def _bytes_by_stage(data: Path) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for path in data.rglob("*"):
        sizes[path.relative_to(data).parts[0]] += path.stat().st_size
    return sizes


def sizing_benchmark(size: str) -> Benchmark:
    return Benchmark(
        f"{size} of text to counts and an encoder, on Ray under compute.memory: 4GB",
        lambda setting: varied_files(setting, COPIES[size]),
        {"textmill": Contender(partial(on_ray, COPIES[size]))},
    )

"""The corpus in the forms that contenders take, and a way to run textmill on them."""

import gzip
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .harness import Clock, Setting


def texts(setting: Setting) -> Iterator[str]:
    for path in setting.corpus:
        with gzip.open(path) as file:
            yield from (json.loads(line)["text"] for line in file)


def raw_text(setting: Setting) -> Path:
    return _written(setting, "raw.txt", lambda text: text + "\n")


def split_text(setting: Setting) -> Path:
    """Lower-cased words between spaces. Stanford's programs cannot do this themselves."""

    def split(text: str) -> str:
        lines = (" ".join(re.findall(r"[^\W_]+", line)) for line in text.lower().split("\n"))
        return "".join(line + "\n" for line in lines if line)

    return _written(setting, "split.txt", split)


def _written(setting: Setting, name: str, convert: Callable[[str], str]) -> Path:
    path = setting.folder / name
    if not path.exists():
        with path.with_suffix(".part").open("w", encoding="utf-8") as file:
            file.writelines(map(convert, texts(setting)))
        path.with_suffix(".part").rename(path)
    return path


def repeated_corpus(setting: Setting, copies: int) -> list[Path]:
    """Nothing is dropped as a duplicate, and every copy is worked through again."""
    links = {setting.scratch / f"{n}-{p.name}": p for n in range(copies) for p in setting.corpus}
    for link, path in links.items():
        link.symlink_to(path)
    return list(links)


def recipe(setting: Setting, sources: list[Path], workspace: Path, **keys: Any) -> dict[str, Any]:
    """The peers hold nothing out and drop nothing, so nor do we."""
    return {
        "workspace": str(workspace),
        "corpus": {"sources": [*map(str, sources)], "validation": 0, "dedup": "none"},
        "compute": {"data": {"workers": setting.threads}, "train": {"threads": setting.threads}},
        **keys,
    }


def run_command(setting: Setting, clock: Clock, fields: dict[str, Any], *options: str) -> None:
    """Times a whole `textmill run`, with its start-up."""
    (path := setting.scratch / "recipe.yaml").write_text(json.dumps(fields))
    command = [Path(sys.executable).with_name("textmill"), "run", path, *options]
    with clock.running():
        subprocess.run(command, check=True)


def warm_up(setting: Setting, stage: str, **keys: Any) -> None:
    """Runs a stage on a few lines, which imports the libraries and loads the kernels."""
    from textmill.flows import run

    source, workspace = setting.folder / "warm-up.txt", setting.folder / "warm-up"
    source.write_text(next(texts(setting)), "utf-8")
    shutil.rmtree(workspace, ignore_errors=True)
    run(recipe(setting, [source], workspace, **keys), local=True, stage=stage)


def shards_workspace(setting: Setting, stage: str = "shards", **keys: Any) -> Any:
    """A workspace with the corpus in 30,000 tokens, which is built once."""
    from textmill.flows import run
    from textmill.schemas.workspace.workspace import Workspace

    root = setting.folder / "workspace"
    fields = recipe(setting, setting.corpus, root, tokenizer={"size": 30_000}, **keys)
    run(fields, local=True, stage=stage)
    return Workspace(root)


def artifact(setting: Setting, stage: str, workspace: str = "workspace") -> Any:
    from textmill.schemas.workspace.workspace import Workspace

    opened = Workspace(setting.folder / workspace)
    return opened.manifest(opened.record(stage).path)


def tokenizer_json(setting: Setting) -> str:
    return artifact(setting, "tokenizer").parts[0].files["tokenizer.json"].path

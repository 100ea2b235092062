"""The `README.md` of a published model."""

import json
from pathlib import Path
from typing import Any

from ..schemas.artifacts import Manifest
from ..schemas.files import read_json
from ..trainers.methods import TRAINERS
from .wording import counters_line, metric_lines

_USE = {
    "vectors": 'textmill.trainers.load(FOLDER).neighbors("word")\n'
    'gensim.models.KeyedVectors.load_word2vec_format(f"{FOLDER}/vectors.txt")',
    "entities": 'textmill.trainers.load(FOLDER).neighbors("a name or an id")\n'
    'pyarrow.ipc.open_file(f"{FOLDER}/entities.arrow").read_all()',
    "encoder": 'textmill.trainers.load(FOLDER).fill("Text with a [MASK] in it.")\n'
    'textmill.trainers.load(FOLDER).embed(["One sentence.", "And another."])',
    "language": 'textmill.trainers.load(FOLDER).generate("A text may start", top_p=0.9)\n'
    'textmill.trainers.load(FOLDER).perplexity(["One text.", "And another."])',
    "task": 'textmill.trainers.load(FOLDER).predict(["One text.", {"text": "And another."}])\n'
    'textmill.trainers.load(FOLDER).evaluate(["labelled-file"])',
}


def _use(kind: str, folder: Path) -> str:
    config = folder / "config.json"
    classes = read_json(config).get("architectures") if config.exists() else None
    if not classes or (kind == "task" and classes[0].endswith(("LM", "LMHeadModel"))):
        return _USE[kind]
    return f"{_USE[kind]}\ntransformers.{classes[0]}.from_pretrained(FOLDER)"


def model_card(
    name: str,
    about: dict[str, Any],
    metrics: dict[str, Any],
    inputs: dict[str, Manifest],
    folder: Path,
) -> str:
    settings = {key: value for key, value in about.items() if key not in ("format", "kind")}
    data = [
        f"- {stage}: {counters_line(found.counters)}"
        for stage, found in inputs.items()
        if found.counters
    ]
    scores = [f"- {label}: {value}" for label, value in metric_lines(metrics)]
    sections = [
        f"# {name}",
        f"{TRAINERS[about['method']].settings.__doc__} Made by textmill from `recipe.yaml`.",
        f"## Use\n\n```python\n{_use(about['kind'], folder)}\n```",
        "## Data\n\n" + "\n".join(data),
        "## Scores\n\n" + ("\n".join(scores) or "None: no text was held out."),
        f"## Settings\n\n```json\n{json.dumps(settings, indent=1)}\n```",
    ]
    return "\n\n".join(sections) + "\n"

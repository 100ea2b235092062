"""The `README.md` of a published model."""

import json
import re
from pathlib import Path
from typing import Any

from ...schemas.storage.atomic import read_json
from ...schemas.workspace.artifacts import Manifest
from ...trainers.hub import embedder
from ...trainers.hub.families import CONFIG, OURS, TEXT_ONLY, without_paths
from ...trainers.methods import stored_method
from .formatting import counters_line, metric_lines

_USE = {
    "vectors": 'textmill.trainers.load(FOLDER).neighbors("word")\n'
    'gensim.models.KeyedVectors.load_word2vec_format(f"{FOLDER}/vectors.txt")',
    "entities": 'textmill.trainers.load(FOLDER).neighbors("a name or an id")\n'
    'pyarrow.ipc.open_file(f"{FOLDER}/entities.arrow").read_all()',
    "encoder": 'textmill.trainers.load(FOLDER).fill("Text with a [MASK] in it.")',
    "language": 'textmill.trainers.load(FOLDER).generate("A text may start", top_p=0.9)\n'
    'textmill.trainers.load(FOLDER).perplexity(["One text.", "And another."])',
    "task": 'textmill.trainers.load(FOLDER).predict(["One text.", {"text": "And another."}])\n'
    'textmill.trainers.load(FOLDER).evaluate(["labelled-file"])',
}
_TEXT_ONLY = (
    "`transformers` refuses this folder, since none of its classes gives this model's outputs. "
    "`textmill export FOLDER --format text-only -o OTHER` writes the transformer alone."
)
_NO_EMBEDDER = (
    "This is a plain encoder, to fine-tune. It is no sentence embedder, even though its start may "
    "have been one."
)
# The files that list entities, and what each has of them.
_ENTITY_FILES = {
    "linker-entities*.arrow": "the entity table: the id, name, aliases, type and description of "
    "every entity",
    "entities.arrow": "the id, name and vector of entities",
    "facts.graph": "the triples",
}
# A path from the root, or a URL, up to its last name. A folder's name may have spaces.
_FOLDERS = re.compile(r"(?<![\w.)/])(?:\w+:/)?(?:[A-Za-z]:)?(?:[/\\]\S[^/\\\n,:;]*)+[/\\](?=\S)")


def _use(about: dict[str, Any], folder: Path) -> str:
    kind, config = about["kind"], read_json(folder / CONFIG) if (folder / CONFIG).exists() else {}
    lines, remarks = [_USE[kind]], []
    if (folder / embedder.FILE).exists():
        lines.append('textmill.trainers.load(FOLDER).embed(["One sentence.", "And another."])')
    classes = config.get("architectures") if config.get("model_type") != OURS else None
    if classes and not (kind == "task" and classes[0].endswith(("LM", "LMHeadModel"))):
        lines.append(f"transformers.{classes[0]}.from_pretrained(FOLDER)")
    if TEXT_ONLY in config:
        remarks.append(_TEXT_ONLY)
    if about.get("plain_encoder") and kind != "task":
        remarks.append(_NO_EMBEDDER)
    return "\n\n".join(["\n".join(["```python", *lines, "```"]), *remarks])


def _carried(folder: Path) -> str | None:
    """What sharing this folder gives away of the knowledge base."""
    found = [f"- `{n}` has {what}." for n, what in _ENTITY_FILES.items() if any(folder.glob(n))]
    if not found:
        return None
    opening = (
        "This folder carries data from the knowledge base, including entities that the training "
        "text never mentions. Whoever has the folder can read it."
    )
    return "\n".join(["## Entities in this folder", "", opening, "", *found])


def model_card(
    name: str,
    about: dict[str, Any],
    metrics: dict[str, Any],
    inputs: dict[str, Manifest],
    folder: Path,
) -> str:
    settings = without_paths({k: v for k, v in about.items() if k not in ("format", "kind")})
    data = [
        f"- {stage}: {counters_line(found.counters)}"
        for stage, found in inputs.items()
        if found.counters
    ]
    scores = [_FOLDERS.sub("", f"- {label}: {value}") for label, value in metric_lines(metrics)]
    sections = [
        f"# {name}",
        f"{stored_method(about).settings.__doc__} Made by textmill from `recipe.yaml`.",
        f"## Use\n\n{_use(about, folder)}",
        _carried(folder),
        "## Data\n\n" + "\n".join(data),
        "## Scores\n\n" + ("\n".join(scores) or "None: no text was held out."),
        f"## Settings\n\n```json\n{json.dumps(settings, indent=1)}\n```",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"

"""The demo's corpus and recipe. Its text is the documentation that is installed with Python."""

import json
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import yaml

from ...schemas.storage.atomic import write_text
from ...schemas.storage.paths import Location
from ...schemas.workspace.workspace import Workspace
from ..commands.output_paths import require_writable
from .demo_knowledge import modules_and_classes

CORPUS_CHARACTERS = 12_000_000
RECIPE = {
    "workspace": ".",
    "corpus": {"sources": ["corpus.jsonl"], "validation": 0.02},
    "knowledge": {"entities": "entities.jsonl", "triples": "triples.jsonl"},
    "tokenizer": {"size": 2_000},
    "models": {
        "vectors": {"method": "glove", "dim": 64, "epochs": 25},
        "encoder": {"method": "spanbert", "size": "tiny", "steps": 1_000},
        "knowledgeable": {
            "method": "ernie-thu",
            "init": "encoder",
            "steps": 300,
            "length": 64,
            "rate": 1e-3,
            "warmup": 30,
            "dropout": 0,
            "next_sentence": False,
        },
    },
}

_DOCSTRING = re.compile(r'(?:^|:\n)[ \t]*[rR]?"""(.*?)"""', re.DOTALL | re.MULTILINE)
_PLAIN_WORD = re.compile(r"(?<!\S)[A-Za-z][a-z]*[.,;:]?(?!\S)")
_SKIPPED_FOLDERS = {"test", "tests", "site-packages", "dist-packages", "__pycache__"}


def prepare(workspace: Workspace, force: bool = False) -> Location:
    """Writes the corpus, knowledge base and recipe unless they exist. Returns the recipe's path."""
    if not (workspace.root / "corpus.jsonl").exists():
        _write_data(workspace.root, force)
    recipe = workspace.root / "demo.yaml"
    if not recipe.exists():
        write_text(recipe, yaml.safe_dump(RECIPE, sort_keys=False))
    return recipe


def _write_data(folder: Location, force: bool) -> None:
    paths = sysconfig.get_paths()
    roots = list(dict.fromkeys(Path(paths[name]) for name in ("stdlib", "purelib", "platlib")))
    records = list(documentation(*roots))
    entities, triples = modules_and_classes(roots, [record["id"] for record in records])
    # The corpus is written last, since its presence stands for all three files.
    texts = {
        folder / f"{name}.jsonl": "".join(json.dumps(row) + "\n" for row in rows)
        for name, rows in (("entities", entities), ("triples", triples), ("corpus", records))
    }
    conflicts = [
        path for path, text in texts.items() if path.exists() and path.read_bytes() != text.encode()
    ]
    require_writable(conflicts, inputs=[], force=force)
    for path, text in texts.items():
        write_text(path, text)


def documentation(*roots: Path) -> Iterator[dict[str, str]]:
    """Yields a record for each file that has prose. Nothing is imported.

    Docstrings are often copied, so each paragraph is taken once. Held-out text is then unseen.
    """
    seen: set[str] = set()
    characters = 0
    for root in roots:
        for path in _files(root):
            paragraphs = [text for text in dict.fromkeys(_prose(path)) if text not in seen]
            seen.update(paragraphs)
            if text := "\n".join(paragraphs):
                yield {"id": path.relative_to(root).as_posix(), "text": text}
            characters += len(text)
            if characters > CORPUS_CHARACTERS:
                return


def _files(folder: Path) -> Iterator[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError:
        return
    for path in paths:
        if path.suffix in (".py", ".rst", ".md") or path.name == "METADATA":
            yield path
        elif path.name not in _SKIPPED_FOLDERS and path.is_dir() and not path.is_symlink():
            yield from _files(path)


def _prose(path: Path) -> Iterator[str]:
    """Yields the paragraphs that are mostly plain words, and so no code, tables or examples."""
    try:
        text = path.read_text("utf-8")
    except (OSError, UnicodeError):
        return
    if path.parts[-2:] == ("pydoc_data", "topics.py"):  # the language reference, as string literals
        text = re.sub(r"['\"]\n\s+['\"]", "", text).replace("\\n", "\n")
    elif path.suffix == ".py":
        text = "\n\n".join(_DOCSTRING.findall(text))
    for paragraph in re.split(r"\n\s*\n", text):
        words = paragraph.split()
        is_code = ">>>" in paragraph or "\0" in paragraph
        if len(words) < 6 or is_code:
            continue
        if len(_PLAIN_WORD.findall(paragraph)) > 0.75 * len(words):
            yield " ".join(words)

"""`textmill apply`: a recipe of one output, in a workspace that lasts until the file is written."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ...schemas.config.corpus import Corpus
from ...schemas.config.loading import load_recipe
from ...schemas.errors import TextmillError
from ...schemas.storage.paths import locate, remove_folder
from ...schemas.workspace.workspace import Workspace
from ..api import carry_out
from ..cli.printing import print_remarks
from ..engine.run_options import RunOptions
from ..show.rows import read_rows
from ..terminal import Terminal
from .output_paths import require_writable

NAME = "apply"
MAX_NAMED = 100
_UNREAD = ("broken", "not_text")
_ELSEWHERE = ("compute.ray=", "compute.beam")
# The text stays as it is, so that offsets count in the user's own documents.
_CORPUS = {"validation": 0, "dedup": "none", "normalize": "none"}


def apply_model(
    model: str, arguments: Sequence[str], output: str, results: str | None, device: str, force: bool
) -> None:
    """`arguments` are sources, and KEY=VALUE settings of the corpus or of `compute`."""
    sources, overrides = [], []
    for argument in arguments:
        setting = re.match(r"(\w+)[\w.-]*=", argument)
        if setting and not Path(argument).exists():
            overrides.append(
                f"corpus.{argument}" if setting[1] in Corpus.model_fields else argument
            )
        else:
            sources.append(argument)
    if not sources:
        raise TextmillError("Name at least one file, folder or glob to apply the model to.")
    target = locate(output)
    require_writable([target], [model, *sources], force)
    fields = {
        "workspace": str(target.parent / f".{target.name}.textmill"),
        "corpus": _CORPUS | {"sources": sources},
        "outputs": {NAME: {"model": model, "path": output, "results": results}},
        "compute": {"train": {"device": device}},
    }
    recipe = load_recipe(fields, overrides)
    is_local = not any(override.startswith(_ELSEWHERE) for override in overrides)
    carry_out(recipe, RunOptions(force=force), is_local, Terminal())
    workspace = Workspace(recipe.workspace)
    _name_unread(workspace)
    remove_folder(workspace.root)


def _name_unread(workspace: Workspace) -> None:
    """`textmill show` cannot, once the workspace is gone."""
    rows = (row for reason in _UNREAD for row in read_rows(workspace, "dropped", reason))
    print_remarks(f"Not read: {row['id']}: {row['detail']}" for row in islice(rows, MAX_NAMED))

"""`textmill push`: one commit that makes a hub repository hold a model."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...schemas.errors import TextmillError
from ...schemas.storage.paths import local_copy, relative_path
from ...schemas.workspace.ownership import shared_files
from ...schemas.workspace.versions import find_model, version_label
from .permission import require_shareable

_KEPT = (".gitattributes", "LICENSE")


def push(model: str, repository: str, public: bool, force: bool) -> str:
    """Returns a message that says where the model is, and who can see it."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from httpx2 import HTTPError
    from huggingface_hub import HfApi

    warnings.filterwarnings("ignore", "It seems that you are about to commit a data file")
    folder, hub = find_model(model), HfApi()
    require_shareable(folder, model)
    try:
        address = hub.create_repo(repository, private=not public, exist_ok=True)
        existing = hub.model_info(address.repo_id)
        if not (existing.private or public):
            raise TextmillError(f"Anyone can read {address}. Add --public, or choose another.")
        there = [file.rfilename for file in existing.siblings or ()]
        replaced = [name for name in there if not name.startswith(_KEPT)]
        if set(replaced) - {"README.md"} and "model.json" not in replaced and not force:
            raise TextmillError(f"{address} holds other files than a model's. Add --force.")
        with local_copy(folder) as copy:
            files = {relative_path(file, copy): file for file in shared_files(copy)}
            message = f"Publish {version_label(folder)}"
            hub.create_commit(address.repo_id, _changes(files, replaced), commit_message=message)
    except (HTTPError, OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise TextmillError(
            f"The hub at {hub.endpoint} did not take {repository}: {cause} Check the name, and "
            "that HF_TOKEN may write there."
        ) from None
    return f"Pushed {version_label(folder)} to {address}, which is " + (
        "private." if existing.private else "public."
    )


def _changes(files: Mapping[str, Path], replaced: list[str]) -> list[Any]:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    return [
        *(CommitOperationAdd(name, file) for name, file in files.items()),
        *(CommitOperationDelete(name) for name in replaced if name not in files),
    ]

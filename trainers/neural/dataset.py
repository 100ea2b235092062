"""Token shards for a training loop of the user's own."""

import numpy as np
import torch
from torch.utils.data import Dataset

from ...schemas.arrow.tables import Split
from ...schemas.errors import TextmillError, suggest
from ...schemas.storage.paths import Location
from ...schemas.workspace.workspace import Workspace
from ...transforms.text.kernels.arrays import column, numbers, offsets_of


class ShardDataset(Dataset[torch.Tensor]):
    """The documents of one split as token ids, with no special tokens, from memory-mapped files."""

    def __init__(self, workspace: str | Location, split: str = "train", stage: str = "shards"):
        splits = {name.lower(): Split[name] for name in ("TRAIN", "VALIDATION", "TEST")}
        if split not in splits:
            raise TextmillError(f"There is no split {split!r}. {suggest(split, splits)}")
        opened = Workspace.existing(workspace)
        self._shards = opened.manifest(opened.record(stage).path).having("shard")
        tables = (shard.table("shard") for shard in self._shards)
        self._rows = [np.flatnonzero(numbers(t, "split") == splits[split]) for t in tables]
        self._starts = offsets_of(np.array([len(rows) for rows in self._rows]))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> torch.Tensor:
        index = range(len(self))[index]
        shard = np.searchsorted(self._starts, index, "right") - 1
        row = self._rows[shard][index - self._starts[shard]]
        tokens = column(self._shards[shard].table("shard"), "tokens")[int(row)].values
        return torch.from_numpy(tokens.to_numpy().astype(np.int64))

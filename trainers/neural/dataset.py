"""Token shards for a training loop of the user's own."""

import numpy as np
import torch
from torch.utils.data import Dataset

from ...schemas.arrow.tables import Split
from ...schemas.errors import TextmillError, suggest
from ...schemas.storage.paths import Location
from ...schemas.workspace.workspace import Workspace
from ...transforms.text.kernels.arrays import column, numbers, offsets_of

_SPLITS = {"train": Split.TRAIN, "validation": Split.VALIDATION, "test": Split.TEST}


class ShardDataset(Dataset[torch.Tensor]):
    """The documents of one split as token ids, with no special tokens, from memory-mapped files."""

    def __init__(self, workspace: str | Location, split: str = "train", stage: str = "shards"):
        if split not in _SPLITS:
            raise TextmillError(f"There is no split {split!r}. {suggest(split, _SPLITS)}")
        opened = Workspace.existing(workspace)
        self._shards = opened.manifest(opened.record(stage).path).parts_with("shard")
        self._rows_by_shard = [
            np.flatnonzero(numbers(shard.table("shard"), "split") == _SPLITS[split])
            for shard in self._shards
        ]
        self._shard_starts = offsets_of(np.array([len(rows) for rows in self._rows_by_shard]))

    def __len__(self) -> int:
        return int(self._shard_starts[-1])

    def __getitem__(self, index: int) -> torch.Tensor:
        index = range(len(self))[index]  # This wraps a negative index, and checks the bounds.
        shard = np.searchsorted(self._shard_starts, index, "right") - 1
        row = self._rows_by_shard[shard][index - self._shard_starts[shard]]
        tokens = column(self._shards[shard].table("shard"), "tokens")[int(row)].values
        return torch.from_numpy(tokens.to_numpy().astype(np.int64))

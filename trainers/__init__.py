"""Arrow to models: networks, objectives, the training loop, evaluation and export."""

from typing import TYPE_CHECKING

from ..schemas.lazy import exports

if TYPE_CHECKING:
    from .methods import load
    from .neural.dataset import ShardDataset

__all__ = ["ShardDataset", "load"]

__getattr__ = exports(__name__, {"ShardDataset": ".neural.dataset", "load": ".methods"})

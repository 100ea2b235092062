"""Arrow to models: networks, objectives, the training loop, evaluation and export."""

from typing import TYPE_CHECKING

from ..schemas.lazy import exports

if TYPE_CHECKING:
    from .declarations import Method, TaskKind, TaskNetwork
    from .encoders.masked_lm import MaskedLM
    from .encoders.pretraining import pretrain
    from .job import Job
    from .loading import load
    from .neural.batches import Batch
    from .neural.dataset import ShardDataset
    from .neural.objective import Objective
    from .tasks.head import Item, TaskHead
    from .tasks.heads.classify import PooledClassifier
    from .tasks.metrics import TaskMetric

__all__ = [
    "Batch",
    "Item",
    "Job",
    "MaskedLM",
    "Method",
    "Objective",
    "PooledClassifier",
    "ShardDataset",
    "TaskHead",
    "TaskKind",
    "TaskMetric",
    "TaskNetwork",
    "load",
    "pretrain",
]

__getattr__ = exports(
    __name__,
    {
        "Batch": ".neural.batches",
        "Item": ".tasks.head",
        "Job": ".job",
        "MaskedLM": ".encoders.masked_lm",
        "Method": ".declarations",
        "Objective": ".neural.objective",
        "PooledClassifier": ".tasks.heads.classify",
        "ShardDataset": ".neural.dataset",
        "TaskHead": ".tasks.head",
        "TaskKind": ".declarations",
        "TaskMetric": ".tasks.metrics",
        "TaskNetwork": ".declarations",
        "load": ".loading",
        "pretrain": ".encoders.pretraining",
    },
)

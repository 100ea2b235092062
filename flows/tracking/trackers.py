"""TensorBoard, MLflow and Weights & Biases. A tracker is a class and a line in `TRACKERS`."""

import os
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

from ...schemas.extras import require_extra

MAX_MLFLOW_BATCH = 1000  # the metrics that one request may hold

Record = dict[str, float]


class TrackedTraining(NamedTuple):
    """The training that is tracked."""

    project: str
    model: str
    key: str
    settings: dict[str, Any]


class Tracker:
    """Keeps its files in `folder`, unless the environment names a server."""

    def __init__(self, subject: TrackedTraining, folder: Path):
        raise NotImplementedError

    def log(self, records: list[Record]) -> None:
        raise NotImplementedError

    def close(self, scores: Record | None) -> None:
        """A training that failed has no scores."""
        raise NotImplementedError


class TensorBoard(Tracker):
    def __init__(self, subject: TrackedTraining, folder: Path):
        from tensorboard.summary import Writer

        self._writer = Writer(str(folder))

    def log(self, records: list[Record]) -> None:
        for step, values in map(_step_and_values, records):
            for name, value in values.items():
                self._writer.add_scalar(name, value, step)
        self._writer.flush()

    def close(self, scores: Record | None) -> None:
        self._writer.close()


def mlflow_client(server: str) -> Any:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    from mlflow import MlflowClient

    return MlflowClient(server, registry_uri=server)


class MLflow(Tracker):
    def __init__(self, subject: TrackedTraining, folder: Path):
        server = os.environ.get("MLFLOW_TRACKING_URI")
        self._client = client = mlflow_client(server or f"sqlite:///{folder / 'mlflow.db'}")
        from mlflow.entities import Param

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", subject.project)
        if experiment := client.get_experiment_by_name(name):
            experiment_id = experiment.experiment_id
        else:
            artifact_location = None if server else folder.as_uri()
            experiment_id = client.create_experiment(name, artifact_location)
        tags = {"textmill.key": subject.key}
        run = client.create_run(experiment_id, tags=tags, run_name=subject.model)
        self._run_id = run.info.run_id
        params = [Param(key, str(value)) for key, value in subject.settings.items()]
        client.log_batch(self._run_id, params=params)

    def log(self, records: list[Record]) -> None:
        from mlflow.entities import Metric

        now_ms = int(1000 * time.time())
        metrics = [
            Metric(re.sub(r"[^\w/ -]", "_", name), value, now_ms, step)
            for step, values in map(_step_and_values, records)
            for name, value in values.items()
        ]
        for start in range(0, len(metrics), MAX_MLFLOW_BATCH):
            self._client.log_batch(self._run_id, metrics[start : start + MAX_MLFLOW_BATCH])

    def close(self, scores: Record | None) -> None:
        self.log([{"step": 0} | (scores or {})])
        self._client.set_terminated(self._run_id, "FAILED" if scores is None else "FINISHED")


class WeightsAndBiases(Tracker):
    def __init__(self, subject: TrackedTraining, folder: Path):
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        default_mode = "online" if os.environ.get("WANDB_API_KEY") else "offline"
        mode: Any = os.environ.get("WANDB_MODE") or default_mode
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", re.sub(r"[^\w.-]", "-", subject.project)),
            name=subject.model,
            config=subject.settings | {"key": subject.key},
            dir=folder,
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", x_disable_stats=True),
        )

    def log(self, records: list[Record]) -> None:
        for step, values in map(_step_and_values, records):
            self._run.log(values, step=step)

    def close(self, scores: Record | None) -> None:
        self._run.summary.update(scores or {})
        self._run.finish(exit_code=1 if scores is None else 0)


TRACKERS = {"tensorboard": TensorBoard, "mlflow": MLflow, "wandb": WeightsAndBiases}


def require_trackers(names: list[str]) -> None:
    for name in names:
        require_extra(name, name, "tracking")


def _step_and_values(record: Record) -> tuple[int, Record]:
    values = {name: value for name, value in record.items() if name != "step"}
    return int(record["step"]), values

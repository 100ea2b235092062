"""How Prefect and Ray are started, so that they call nobody and leave the terminal alone."""

import logging
import os
import signal
from contextlib import suppress
from typing import Any

from ..schemas.config.compute import Compute
from ..schemas.storage.buckets import ADDRESS_VARIABLES

# Deployments, and prefect.yaml, give these to a worker's runs.
NO_ANALYTICS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
PREFECT_ENVIRONMENT = NO_ANALYTICS | {
    # With no PREFECT_API_URL a run has its own server, whose first start is slow.
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
}
TRACKER_VARIABLES = ["MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"]
TRACKER_VARIABLES += ["WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_MODE", "WANDB_PROJECT"]
HUB_VARIABLES = ["HF_ENDPOINT", "HF_HUB_OFFLINE"]
RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it would answer a cancellation with a stack dump
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "900",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


def keep_prefect_at_home() -> None:
    """Prefect reads these when it is imported. The user's own values stand."""
    for name, value in PREFECT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def runtime_env(compute: Compute) -> dict[str, Any]:
    """The recipe's, and where buckets, trackers and the hub are. Nodes bring their credentials."""
    names = (*ADDRESS_VARIABLES, *TRACKER_VARIABLES, *HUB_VARIABLES)
    named = {name: os.environ.get(name) for name in names}
    addresses = {name: value for name, value in named.items() if value and "@" not in value}
    given = compute.runtime_env.get("env_vars") or {}
    return compute.runtime_env | {"env_vars": addresses | {k: str(v) for k, v in given.items()}}


def start_ray(address: str, **options: Any) -> None:
    """Ray takes over neither the terminal nor SIGTERM, by which Prefect cancels a run."""
    import ray
    import ray.train

    for name in ("ray", "ray.train", "ray.data"):
        logging.getLogger(name).handlers, logging.getLogger(name).propagate = [], True
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(address, configure_logging=False, log_to_driver=False, **options)
    with suppress(ValueError, TypeError):  # off the main thread, Ray could not take it either
        signal.signal(signal.SIGTERM, handler)

"""Configures Prefect and Ray so that they send no telemetry and do not write to the terminal."""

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
TRACKER_VARIABLES = [
    "MLFLOW_TRACKING_URI",
    "MLFLOW_EXPERIMENT_NAME",
    "WANDB_BASE_URL",
    "WANDB_ENTITY",
    "WANDB_MODE",
    "WANDB_PROJECT",
]
HUB_VARIABLES = ["HF_ENDPOINT", "HF_HUB_OFFLINE"]
RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it would answer a cancellation with a stack dump
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "900",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


def disable_prefect_telemetry() -> None:
    """Call this before Prefect is imported. Variables that the user has set are left alone."""
    for name, value in PREFECT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def runtime_env(compute: Compute) -> dict[str, Any]:
    """The recipe's runtime environment, plus the addresses of buckets, trackers and the hub.

    No credentials are sent: nodes must have their own.
    """
    variables = {}
    for name in (*ADDRESS_VARIABLES, *TRACKER_VARIABLES, *HUB_VARIABLES):
        value = os.environ.get(name)
        if value and "@" not in value:  # a URL with an @ may hold a password
            variables[name] = value
    from_recipe = compute.runtime_env.get("env_vars") or {}
    variables |= {name: str(value) for name, value in from_recipe.items()}
    return compute.runtime_env | {"env_vars": variables}


def start_ray(address: str, **options: Any) -> None:
    """Ray takes over neither the terminal nor SIGTERM, by which Prefect cancels a run."""
    import ray
    import ray.train

    for name in ("ray", "ray.train", "ray.data"):
        logger = logging.getLogger(name)
        logger.handlers = []
        logger.propagate = True
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    ray.init(address, configure_logging=False, log_to_driver=False, **options)
    with suppress(ValueError, TypeError):  # off the main thread, Ray could not take it either
        signal.signal(signal.SIGTERM, sigterm_handler)

"""Prefect's tasks, deployments, parameter forms and servers."""

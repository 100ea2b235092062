"""Sends a model's version to MLflow's registry or to a hub, when the user asks for it."""

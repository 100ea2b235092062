"""Searches for the settings of a model or a fine-tuning that score best on a dev set."""

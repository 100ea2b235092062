"""Follows a training, and passes its metrics to experiment trackers."""

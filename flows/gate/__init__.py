"""Decides whether a new version of a model may replace the published one."""

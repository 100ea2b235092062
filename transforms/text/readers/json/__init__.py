"""Reads JSON in its usual layouts."""

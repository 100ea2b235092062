"""Smoothed n-gram language models."""

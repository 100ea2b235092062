"""Reads a knowledge base, and looks things up in it."""

"""Finds the entities of a knowledge base in text."""

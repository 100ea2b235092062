"""Reads and writes other tools' files of vectors."""

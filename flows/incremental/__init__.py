"""Keeps a workspace up to date as text arrives: changed sources, pinned ids and the watcher."""

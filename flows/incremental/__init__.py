"""Keeps a workspace up to date as text arrives, and decides which models are trained again."""

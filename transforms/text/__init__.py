"""Readers, plain functions and kernels. Nothing here imports Beam, so trainers may use it."""

"""Normalisation, quality filters, duplicate detection and the held-out split."""

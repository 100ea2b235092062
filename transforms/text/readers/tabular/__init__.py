"""Reads tables: CSV, TSV, Parquet and Arrow."""

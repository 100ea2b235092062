"""The networks of neural language models."""

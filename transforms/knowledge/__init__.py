"""The stages that read a knowledge base and link text to it."""

"""The graph of stages and models that a recipe stands for."""

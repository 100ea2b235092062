"""A run of a recipe, from its graph to its published models."""

"""The recipe, its sections, and how it is loaded from YAML."""

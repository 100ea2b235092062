"""Language models: counted and neural, how they are scored, and how they write."""

"""Lists the entities that a mention may name, and chooses among them."""

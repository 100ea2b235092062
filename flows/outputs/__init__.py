"""Files that are written for other systems: a model's results, the corpus and the shards."""

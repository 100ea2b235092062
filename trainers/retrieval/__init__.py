"""Search: embedders that are adapted to a corpus, and the ranking of its documents."""

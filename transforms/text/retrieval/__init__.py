"""What search needs of text: judged queries, BM25, and queries that are made from passages."""

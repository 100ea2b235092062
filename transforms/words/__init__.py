"""The stages of word-level methods: the vocabulary, lines, phrases and co-occurrence counts."""

"""The stages of token-level methods: the tokenizer, shards, n-grams and masks."""

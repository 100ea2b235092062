"""One transformer that serves every supported family of models."""

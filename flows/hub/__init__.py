"""The pretrained checkpoints that a recipe starts from."""

"""How a stage's steps are called, cached and spread over workers."""

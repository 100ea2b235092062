"""The workspace's stored format: artifacts, model versions, the ledger and the state."""

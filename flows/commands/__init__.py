"""What the commands do with published models and with a workspace."""

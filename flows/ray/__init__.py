"""Runs data steps as Ray tasks and training through Ray Train, on this machine or a cluster."""

"""A model's path through a run: plan, train, evaluate, and publish what passes the gate."""

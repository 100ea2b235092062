"""The network of each kind of task."""

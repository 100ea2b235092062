"""Fine-tuning. A task is a reader of labelled files, a head on a backbone, and a metric."""

"""Fine-tuning. A task is a reader of labelled files, a head on a base, and a measure."""

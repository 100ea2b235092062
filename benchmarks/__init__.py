"""textmill beside its peers. See docs/reference/benchmarks.md."""

"""The knowledge graph language model (Logan et al. 2019)."""

"""Skip-gram and CBOW, and the methods that build on their training loop."""

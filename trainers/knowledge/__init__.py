"""The methods that read a knowledge base: entity vectors, and encoders that know of entities."""

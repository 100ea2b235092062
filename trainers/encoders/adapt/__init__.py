"""The method `adapt`: a grown vocabulary, masked words, and the linker's mentions as tags."""

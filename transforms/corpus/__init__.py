"""The stages that turn source files into cleaned documents and chunks."""

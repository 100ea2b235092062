"""The table of aliases, and what is learned from it before any text is linked."""

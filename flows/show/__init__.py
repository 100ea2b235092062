"""Each stage's artifact as rows that a person can read, for `textmill show`."""

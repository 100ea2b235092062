"""The HTML report, the model cards, and the wording that they share with the terminal."""

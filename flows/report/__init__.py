"""The HTML report, the model cards, and the formatting that they share with the terminal."""

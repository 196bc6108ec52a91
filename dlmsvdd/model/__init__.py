"""A trained model: its boundaries, how their scores are combined, and its saved form."""

"""Ways to score."""

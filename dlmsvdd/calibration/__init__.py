"""From good images' held-out scores to a threshold: the conformal rank, repeated parts and outliers."""

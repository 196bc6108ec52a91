"""Image anomaly detection with a deep large-margin lp-SVDD boundary."""

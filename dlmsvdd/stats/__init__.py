"""Statistics on scores, in NumPy alone: thresholds, p-values and AUROC."""

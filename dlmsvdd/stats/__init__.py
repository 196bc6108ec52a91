"""AUROC and rates, with their intervals, in NumPy alone."""

"""The large-margin lp-SVDD boundary: its dual problem, the solver and the scikit-learn estimator."""

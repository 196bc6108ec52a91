"""Splits that keep each group on one side and spread both classes evenly."""

import numpy as np

FOLDS = 5


def assign_folds(groups: np.ndarray, anomalous: np.ndarray, seed: int, count: int = FOLDS) -> np.ndarray:
    """A fold for each item, below `count`. A class with two or more groups is in two or more folds."""
    _, member = np.unique(groups, return_inverse=True)
    sizes = np.bincount(member)
    defects = np.bincount(member, weights=anomalous)
    # Groups are dealt in turn: the anomalous, the mixed, then the normal, so that each class is one unbroken run.
    mixture = (defects < sizes).astype(int) + (defects == 0)
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), -sizes, mixture))
    folds = np.empty(len(sizes), dtype=np.int64)
    folds[order] = np.arange(len(sizes)) % count
    return folds[member]

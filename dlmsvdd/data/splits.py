"""Splits that keep each group on one side and spread both classes evenly."""

import numpy as np

FOLDS = 5


def assign_folds(groups: np.ndarray, anomalous: np.ndarray, seed: int, turns: np.ndarray | None = None) -> np.ndarray:
    """Assign a fold to each item. A class with two or more groups is in two or more folds.

    Groups go to the folds in turn: in random order, or sorted by `turns`, so that neighbours get different folds.
    """
    _, first, member = np.unique(groups, return_index=True, return_inverse=True)
    sizes = np.bincount(member)
    defects = np.bincount(member, weights=anomalous)
    # Groups are dealt in turn: the anomalous, the mixed, then the normal, so that each class is one unbroken run.
    mixture = (defects < sizes).astype(int) + (defects == 0)
    tie_break = np.random.default_rng(seed).random(len(sizes)) if turns is None else turns[first]
    order = np.lexsort((tie_break, -sizes, mixture))
    folds = np.empty(len(sizes), dtype=np.int64)
    folds[order] = np.arange(len(sizes)) % FOLDS
    return folds[member]


def class_folds(groups: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Assign a fold to each item, stratified by label. A group with several labels counts as its rarest."""
    rarest_first = np.argsort(np.bincount(labels)[labels], kind="stable")
    distinct, first = np.unique(groups[rarest_first], return_index=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), labels[rarest_first][first]))
    return np.asarray(np.argsort(order)[np.searchsorted(distinct, groups)] % FOLDS)

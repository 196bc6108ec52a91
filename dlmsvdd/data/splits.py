"""Splits that keep each group on one side and spread both classes evenly."""

import numpy as np

FOLDS = 5


def assign_folds(groups: np.ndarray, anomalous: np.ndarray, seed: int, turns: np.ndarray | None = None) -> np.ndarray:
    """A fold for each item. A class with two or more groups is in two or more folds.

    Groups are dealt at random, or in the order of their first items' `turns`, which parts those that are adjacent.
    """
    _, first, member = np.unique(groups, return_index=True, return_inverse=True)
    sizes = np.bincount(member)
    defects = np.bincount(member, weights=anomalous)
    # Groups are dealt in turn: the anomalous, the mixed, then the normal, so that each class is one unbroken run.
    mixture = (defects < sizes).astype(int) + (defects == 0)
    luck = np.random.default_rng(seed).random(len(sizes)) if turns is None else turns[first]
    order = np.lexsort((luck, -sizes, mixture))
    folds = np.empty(len(sizes), dtype=np.int64)
    folds[order] = np.arange(len(sizes)) % FOLDS
    return folds[member]


def class_folds(groups: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """A fold for each item, with each class's groups dealt in turn. A mixed group goes with its rarest class."""
    rarest_first = np.argsort(np.bincount(labels)[labels], kind="stable")
    distinct, first = np.unique(groups[rarest_first], return_index=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), labels[rarest_first][first]))
    return np.asarray(np.argsort(order)[np.searchsorted(distinct, groups)] % FOLDS)

import doctest

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from dlmsvdd import LpSVDDClassifier
from dlmsvdd.boundary import classifier
from dlmsvdd.boundary.classes import fit_classes
from dlmsvdd.boundary.fit import Settings, fit_boundary
from dlmsvdd.data.splits import class_folds
from dlmsvdd.kernels import BACKENDS


def blobs(counts, seed=0, apart=3.5):
    labels = np.repeat(np.arange(len(counts)), counts)
    return np.random.default_rng(seed).normal(size=(len(labels), 8)) + apart * np.eye(8)[labels], labels


@parametrize_with_checks([LpSVDDClassifier(tol=0.05)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_docstrings_example():
    assert tuple(doctest.testmod(classifier)) == (0, 3)


def test_each_class_has_the_boundary_that_it_would_have_alone():
    points, labels = (torch.tensor(each[np.random.default_rng(0).permutation(47)]) for each in blobs([30, 12, 5]))
    settings, new = Settings(0.05, 4, tol=1e-9), torch.tensor(blobs([3, 3], 1)[0])
    together = fit_classes(points, labels, 3, settings)
    for label in range(3):
        alone = fit_boundary(points[labels == label], points[labels != label], settings)
        assert together.excess(new)[:, label] == pytest.approx(alone.distance2(new) - alone.radius2, abs=1e-4)
        assert float(together.margins[label]) == pytest.approx(alone.margin2, abs=1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_rare_classes_are_named_and_strangers_are_not(backend):
    model = LpSVDDClassifier(backend=backend, rank=128, random_state=0).fit(*blobs([200, 40, 6]))
    X, y = blobs([200, 200, 200], 1)
    assert min(np.mean(model.predict(X[y == label]) == label) for label in range(3)) > 0.85
    assert 0.85 < model.is_known(X).mean() < 1
    assert model.is_known(blobs([0, 0, 0, 100], 2, apart=7)[0]).mean() < 0.15
    assert not model.is_known(np.random.default_rng(3).normal(size=(50, 8)) * 1e4).any()


def test_probabilities_and_the_unknown_rate_are_calibrated():
    model = LpSVDDClassifier(unknown_rate=0.2, random_state=0).fit(*blobs([200, 100, 60], apart=1.5))
    X, y = blobs([600] * 3, 1, apart=1.5)
    assert model.predict_proba(X).max(1).mean() == pytest.approx(balanced_accuracy_score(y, model.predict(X)), abs=0.06)
    assert 1 - model.is_known(X).mean() == pytest.approx(0.2, abs=0.06)


def test_folds_keep_groups_whole_and_spread_each_class():
    rng = np.random.default_rng(0)
    groups = np.r_[rng.integers(0, 30, 100), 0, 50]  # the rare class shares a group with the common one
    labels = np.r_[np.zeros(100, int), 1, 1]
    for seed in range(20):
        folds = class_folds(groups, labels, seed)
        assert all(len(set(folds[groups == group])) == 1 for group in groups)
        assert folds[-1] != folds[-2] and len(set(folds)) == 5

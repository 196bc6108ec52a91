"""Each loss against its equation, written again in NumPy one sample at a time.

Each oracle takes `held`, a second copy of its inputs that stands behind every stop-gradient. Finite differences move
only the first copy, and so give the gradient that the module should.
"""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, logsumexp, softmax

from dlmsvdd import ConfigError, DataError, objectives
from dlmsvdd.objectives import AdaptiveLabels, AngularMargin, DifferenceAlignment, LatentBoost, Objective

WIDTH, CLASSES = 5, 4
BATCHES = {
    "mixed": [0, 1, 1, 3, 0, 1, 3, 3, 0, 2],
    "one class": [2, 2, 2],
    "one sample a class": [3, 0, 2, 1],
    "one sample": [1],
}


def logits_of(now):
    return now["x"] @ now["classifier.weight"].T + now["classifier.bias"]


def cross_entropy(logits, labels):
    return -np.mean([log_softmax(row)[label] for row, label in zip(logits, labels, strict=True)])


def plain(now, held, labels):
    return cross_entropy(logits_of(now), labels)


def angular(m1, m2, m3, share):
    def oracle(now, held, labels):
        x, w = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (now["x"], now["classifier.weight"]))
        cosines = x @ w.T
        for row, label in zip(cosines, labels, strict=True):
            angle = m1 * math.acos(row[label]) + m2
            k = int(angle / math.pi)
            row[label] = (1 - share) * row[label] + share * ((-1) ** k * math.cos(angle) - 2 * k - m3)
        inter = np.linalg.norm(np.maximum(w @ w.T, 0) - np.eye(CLASSES)) ** 2 / CLASSES
        return cross_entropy(30 * cosines, labels) + 0.01 * inter

    return oracle


def latent_boost(alpha, beta):
    def oracle(now, held, labels):
        if len(set(labels)) == 1:
            return 0.4 * plain(now, held, labels)
        values, axes = np.linalg.eigh(np.cov(held["x"].T))
        axes = axes[:, ::-1][:, : np.searchsorted(np.cumsum(values[::-1]) / values.sum(), 0.95) + 1]
        r, fixed, terms = now["x"] @ axes, held["x"] @ axes, []
        means = {k: r[labels == k].mean(0) for k in set(labels)}
        spreads = {k: fixed[labels == k].var(0, ddof=1).sum() if (labels == k).sum() > 1 else 0 for k in means}
        floor = 0.01 * fixed.var(0, ddof=1).sum()
        for point, label in zip(r, labels, strict=True):
            away = {k: np.sum((point - means[k]) ** 2) / (2 * max(spreads[k], floor)) for k in means}
            terms.append(max(0, away[label] + alpha + logsumexp([-beta * away[k] for k in means if k != label])))
        return 0.6 * np.mean(terms) + 0.4 * plain(now, held, labels)

    return oracle


def adaptive(smoothing):
    def oracle(now, held, labels):
        total = 0
        for row, fixed, label in zip(logits_of(now), logits_of(held), labels, strict=True):
            target = (1 - smoothing) * np.eye(CLASSES)[label] + smoothing / CLASSES
            residual = -softmax(held["table"][label]) @ log_softmax(np.delete(row, label)) / (CLASSES - 1)
            update = -softmax(np.delete(fixed, label)) @ log_softmax(now["table"][label]) / (CLASSES - 1)
            total += -target @ log_softmax(row) + (1 - 0.25) * residual + update
        return total / len(labels)

    return oracle


def alignment(form):
    def oracle(now, held, labels):
        x, pairs = now["x"], [(a, b) for a, b in np.ndindex(len(labels), len(labels)) if labels[a] < labels[b]]
        gaps = []
        for (a, b), (c, d) in itertools.combinations(pairs, 2):
            if form == "scalar":
                gaps.append(abs(np.linalg.norm(x[a] - x[b]) - np.linalg.norm(x[c] - x[d])))
            elif (labels[a], labels[b]) == (labels[c], labels[d]):
                gaps.append(np.linalg.norm(x[a] - x[b] - x[c] + x[d]))
        return plain(now, held, labels) + 0.5 * np.mean(gaps or [0])

    return oracle


CASES = {  # the module and its options, the progress, and the oracle
    "softmax": (Objective, {}, None, plain),
    "A": (AngularMargin, {"kind": "a"}, None, angular(2, 0, 0, 1)),
    "AM": (AngularMargin, {"kind": "am"}, 0.9, angular(1, 0, 0.2, 1)),
    "AAM": (AngularMargin, {"kind": "aam"}, None, angular(1, 0.3, 0, 1)),
    "AAM, annealing": (AngularMargin, {"kind": "aam"}, 0.1, angular(1, 0.3, 0, 0.2)),
    "A, at the start": (AngularMargin, {"kind": "a"}, 0, angular(1, 0, 0, 1)),
    "Latent Boost": (LatentBoost, {"share": 0.6}, None, latent_boost(2, 1)),
    "Latent Boost, decayed": (LatentBoost, {"share": 0.6}, 0.4, latent_boost(1 + math.exp(-2), 0.6)),
    "Latent Boost, at the floor": (LatentBoost, {"share": 0.6}, 1, latent_boost(1 + math.exp(-5), 0.1)),
    "Latent Boost, warming up": (LatentBoost, {"share": 0.6}, 0.05, plain),
    "ALR": (AdaptiveLabels, {}, None, adaptive(0)),
    "ALR-S": (AdaptiveLabels, {"smoothing": 0.1}, None, adaptive(0.1)),
    "scalar alignment": (DifferenceAlignment, {}, None, alignment("scalar")),
    "vector alignment": (DifferenceAlignment, {"form": "vector"}, None, alignment("vector")),
}


def made(case):
    kind, options, *_ = CASES[case]
    module, rng = kind(WIDTH, CLASSES, **options).double(), np.random.default_rng(1)
    module.load_state_dict(
        {
            name: torch.tensor(0.25 if name == "accuracy" else rng.normal(size=value.shape))
            for name, value in module.state_dict().items()
        }
    )
    return module


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("case", CASES)
def test_the_value_and_the_gradient_are_the_equations(case, batch):
    module, (*_, progress, oracle), labels = made(case), CASES[case], np.array(BATCHES[batch])
    spread = [2, 1, 1, 1, 0.1]  # so that the principal axes drop one
    x = torch.tensor(np.random.default_rng(0).normal(size=(len(labels), WIDTH)) * spread, requires_grad=True)
    inputs = {"x": x, **dict(module.named_parameters())}
    held = {name: value.detach().numpy().copy() for name, value in inputs.items()}
    loss = module(x, torch.tensor(labels), progress)
    assert loss.item() == pytest.approx(oracle(held, held, labels), rel=1e-9)

    loss.backward()
    for name, value in inputs.items():
        step = 1e-6 * np.random.default_rng(2).normal(size=value.shape)
        up, down = (oracle(held | {name: held[name] + move}, held, labels) for move in (step, -step))
        assert (value.grad.numpy() * step).sum() == pytest.approx((up - down) / 2, rel=1e-5, abs=1e-13), name


@pytest.mark.parametrize("case", CASES)
def test_identical_embeddings_on_a_class_weight_give_a_finite_gradient(case):
    module = made(case).float()
    x = module.classifier.weight.detach()[[0] * 6].requires_grad_()
    module(x, torch.tensor([0, 0, 0, 1, 1, 2])).backward()
    assert all(each.grad.isfinite().all() for each in (x, *module.parameters()))


@pytest.mark.parametrize("kind", ["a", "am", "aam"])
def test_a_margin_keeps_falling_up_to_the_opposite_direction(kind):
    angles = torch.linspace(0.01, math.pi - 0.01, 500, dtype=torch.float64)
    targets = AngularMargin(2, 2, kind)._with_margin(angles.cos())
    assert (targets.diff() < 0).all() and targets.diff().min() > -0.02 and (targets < angles.cos()).all()


@pytest.mark.parametrize("case", ["softmax", "AM", "Latent Boost", "ALR", "vector alignment"])
def test_each_starts_at_the_nearest_mean_and_trains_embeddings_alone(case):
    module, labels = made(case), torch.arange(40) % CLASSES
    x = torch.tensor(np.random.default_rng(0).normal(size=(40, WIDTH)) + 4 * np.eye(WIDTH)[labels], requires_grad=True)
    module.start_from(x, labels)
    assert (module.logits(x).argmax(1) == labels).float().mean() > 0.9
    before, optimiser = objectives.silhouette(x, labels), torch.optim.Adam([x, *module.parameters()], 0.03)
    for step in range(20):
        optimiser.zero_grad()
        module(x, labels, step / 20).backward()
        optimiser.step()
    assert objectives.silhouette(x, labels) > before


def test_the_running_accuracy_moves_only_in_training():
    module, x = made("ALR"), torch.ones(2, WIDTH).double()
    right = module.logits(x).argmax(1)
    module.eval()(x, right)
    assert module.accuracy == 0.25
    module.train()(x, right)
    assert module.accuracy.item() == pytest.approx(0.25 + 0.1 * 0.75)


def test_alignment_samples_a_large_batch():
    x, labels = torch.tensor(np.random.default_rng(0).normal(size=(80, WIDTH))), torch.arange(80) % CLASSES
    whole, sampled = (DifferenceAlignment(WIDTH, CLASSES, pairs=n).variation(x, labels).item() for n in (4096, 256))
    assert sampled != whole and sampled == pytest.approx(whole, rel=0.15)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: AdaptiveLabels(4, 2), DataError, "at least 3 classes, because it shares a label"),
        (lambda: AngularMargin(4, 1), DataError, "at least 2 classes"),
        (lambda: AngularMargin(4, 2, "a", margin=0.2), ConfigError, "margin must be from 1 to 8"),
        (lambda: AngularMargin(4, 2, "arc"), ConfigError, "kind must be"),
        (lambda: LatentBoost(4, 2, share=math.nan), ConfigError, "share must be"),
        (lambda: LatentBoost(4, 2)(torch.ones(2, 3), torch.arange(2)), DataError, r"\(batch, 4\)"),
        (lambda: LatentBoost(4, 2)(torch.ones(2, 4), torch.tensor([0, 2])), DataError, "must be 0 to 1"),
        (lambda: LatentBoost(4, 2)(torch.ones(2, 4), torch.arange(2), 7), ConfigError, "progress"),
        (lambda: Objective(4, 3).start_from(torch.ones(2, 4), torch.arange(2)), DataError, "none of 2"),
        (lambda: objectives.angular_variance(np.ones((3, 2)), [1, 1, 1]), DataError, "needs 2"),
        (lambda: objectives.equal_error_rate([1, 2], [True, True]), DataError, "both trials"),
    ],
)
def test_refusals_give_the_reason(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_error_rates_on_worked_trials():
    scores, same = [9, 8, 7, 3, 6, 4, 2, 1], [1, 1, 1, 1, 0, 0, 0, 0]
    assert objectives.equal_error_rate(scores, same) == pytest.approx(0.25)  # between 6 and 4: one error each way
    assert objectives.min_dcf(scores, same) == pytest.approx(0.25)  # above 6: one miss, no false alarm
    assert objectives.min_dcf(scores, same, prior=0.9) == pytest.approx(0.5)  # under 3: two false alarms
    assert objectives.equal_error_rate([1, 1, 1, 1], [1, 0, 1, 0]) == pytest.approx(0.5)
    assert objectives.equal_error_rate([2, 1], [1, 0]) == objectives.min_dcf([2, 1], [1, 0]) == 0


def test_embedding_measures_on_worked_points():
    points, labels = torch.tensor([[2.0, 0], [5, 0], [0, 1], [-1, 0]]), ["a", "a", "b", "c"]
    assert objectives.angular_variance(points, labels) == pytest.approx((2 * 1.5 + 1 + 1.5) / 4)
    cosines, same = objectives.pair_trials(points, labels)
    assert (cosines[same].tolist(), sorted(cosines[~same])) == ([1], [-1, -1, 0, 0, 0])
    assert objectives.silhouette(points, labels) == pytest.approx((5**0.5 / 3 - 1 + 1 - 3 / 26**0.5) / 4)
    assert objectives.silhouette(points, range(4)) == 0

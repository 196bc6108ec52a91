"""Each objective against its plain baseline: alone, on a small network over frozen embeddings, and in the alternation.

Settings are chosen on validation data, which is cut from the training split.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import stats
from torch import Tensor, nn

from benchmarks.embeddings import add_data_argument, embeddings
from benchmarks.harness import mean_and_deviation, print_table
from dlmsvdd import Config
from dlmsvdd import objectives as o
from dlmsvdd.backbones.caches import MemoryCache
from dlmsvdd.backbones.loading import fetch_backbone
from dlmsvdd.benchmark.sources import Classified
from dlmsvdd.data.samples import Dataset, Sample
from dlmsvdd.progress import silent
from dlmsvdd.stats.ranking import auroc
from dlmsvdd.training.objective import OBJECTIVES
from dlmsvdd.training.pipeline import fit_model, prepare

WIDTH, EPOCHS, BATCH, RATES = 128, 8, 64, (3e-4, 1e-3)
Maker = Callable[[int, int], o.Objective]
Labelled = tuple[Tensor, Tensor]


def grid(module: Callable[..., o.Objective], key: str, values: Sequence[float], **fixed: Any) -> dict[str, Maker]:
    return {f"{key} {value:g}": partial(module, **fixed, **{key: value}) for value in values}


# The first of each is the baseline.
ANGULAR = {
    "No margin": grid(o.AngularMargin, "margin", [0], inter_weight=0),
    "A-softmax": grid(o.AngularMargin, "margin", [1.5, 2], kind="a", inter_weight=0),
    "AM-softmax": grid(o.AngularMargin, "margin", [0.1, 0.2], kind="am", inter_weight=0),
    "AAM-softmax": grid(o.AngularMargin, "margin", [0.15, 0.3], kind="aam", inter_weight=0),
    "AM with the regulariser": grid(o.AngularMargin, "margin", [0.1, 0.2], kind="am"),
}
CLASSIFYING: dict[str, dict[str, Maker]] = {
    "Cross-entropy": {"plain": o.Objective},
    "Latent Boost": grid(o.LatentBoost, "share", [0.5, 0.75]),
    "ALR": {"plain": o.AdaptiveLabels},
    "ALR-S": grid(o.AdaptiveLabels, "smoothing", [0.05, 0.1]),
    "Alignment, scalar": grid(o.DifferenceAlignment, "share", [0.1, 0.5], form="scalar"),
    "Alignment, vector": grid(o.DifferenceAlignment, "share", [0.1, 0.5], form="vector"),
}


@dataclass(frozen=True)
class Task:
    train: Labelled
    validation: Labelled
    test: Labelled


def make_task(data: Classified, seed: int, unseen: bool) -> Task:
    """With `unseen`, half the classes train. The others' training images validate, and their test images test."""
    (x, x_test), rng = embeddings(data, 128), np.random.default_rng(seed)
    order = rng.permutation(len(data.classes))
    y, y_test, seen = order[data.train.labels], order[data.test.labels], len(order) // 2
    fifth = rng.permutation(len(y)) % 5 == 0
    trains, validates = (y < seen, fifth & (y >= seen)) if unseen else (~fifth, fifth)
    mean, spread, tests = x[trains].mean(0), x[trains].std(), y_test >= seen * unseen
    parts = (x[trains], y[trains]), (x[validates], y[validates]), (x_test[tests], y_test[tests])
    return Task(*((torch.from_numpy((points - mean) / spread), torch.from_numpy(labels)) for points, labels in parts))


def fit(task: Task, make: Maker, rate: float, seed: int) -> tuple[nn.Module, o.Objective]:
    torch.manual_seed(seed)
    x, y = task.train
    network = nn.Sequential(nn.Linear(x.shape[1], 256), nn.ReLU(), nn.Linear(256, WIDTH))
    objective = make(WIDTH, int(y.max()) + 1)
    optimiser = torch.optim.Adam([*network.parameters(), *objective.parameters()], rate, fused=True)
    batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(y)).split(BATCH)]
    for step, batch in enumerate(batches):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / len(batches))
        optimiser.zero_grad()
        objective(network(x[batch]), y[batch], step / len(batches)).backward()
        optimiser.step()
    return network, objective


@torch.no_grad()
def judge(network: nn.Module, objective: o.Objective, data: Labelled, unseen: bool) -> list[float]:
    """The first figure is an error rate."""
    points, labels = network(data[0]), data[1]
    if not unseen:
        return [float((objective.logits(points).argmax(1) != labels).float().mean()), o.silhouette(points, labels)]
    trials = o.pair_trials(F.normalize(points), labels)
    return [o.equal_error_rate(*trials), o.min_dcf(*trials), o.angular_variance(points, labels)]


def alone(data: Classified, seeds: int, unseen: bool) -> None:
    figures, chosen = {}, {}
    tasks = [make_task(data, seed, unseen) for seed in range(seeds)]
    for name, makers in (ANGULAR if unseen else CLASSIFYING).items():
        runs, picks = [], []
        for seed, task in enumerate(tasks):
            fits = {(key, rate): fit(task, make, rate, seed) for key, make in makers.items() for rate in RATES}
            errors = {key: judge(*each, task.validation, unseen)[0] for key, each in fits.items()}
            picks.append(best := min(errors, key=errors.__getitem__))
            runs.append(judge(*fits[best], task.test, unseen))
        figures[name], chosen[name] = np.array(runs), "; ".join(f"{key}, rate {rate:g}" for key, rate in picks)
    header = ["EER", "minDCF", "Angular variance"] if unseen else ["Error", "Silhouette"]
    report("On unseen classes" if unseen else "On the classes trained on", header, figures, chosen)


def in_the_alternation(data: Classified, seeds: int) -> None:
    """Three classes are the good variants and three the known kinds. The test has all the others as defects too."""
    backbone = fetch_backbone(Config().backbone, None, torch.device("cpu"))
    cache = MemoryCache(2048)
    base = {"preset": "fast", "image_size": 64, "epochs": 3, "views.patch.weight": 0, "recognition.enabled": False}
    base |= {"boundary.label_free_weight": 0, "fit_suspects": True}
    tries: dict[str, list[dict[str, Any]]] = {"Softplus alone": [{}]}
    tries |= {name: [{"objective": {"name": name, "weight": weight}} for weight in (0.1, 1)] for name in OBJECTIVES}
    test, runs = data.test.at_most(100), {name: list[list[float]]() for name in tries}
    chosen = dict.fromkeys(tries, "")
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        classes = rng.permutation(len(data.classes))
        samples = [
            Sample(data.train.images[i], str(i), None if turn < 3 else f"k{k}", variant=f"v{k}" if turn < 3 else None)
            for turn, k in enumerate(classes[:6])
            for i in rng.permutation(data.train.members(k))[: 100 if turn < 3 else 30]
        ]
        for name, options in tries.items():
            configs = [Config.parse(base | each | {"seed": seed}) for each in options]
            models = [
                fit_model(prepare(Dataset(samples), config, silent, cache, backbones=[backbone])) for config in configs
            ]
            best = max(
                models, key=lambda model: max(epoch.auroc for epoch in model.decision.training_record.epochs[1:])
            )
            scores = np.array([each.score for each in best.score([("", image) for image in test.images], False, 0)])
            bad, known = ~np.isin(test.labels, classes[:3]), np.isin(test.labels, classes[3:6])
            runs[name].append([auroc(scores[part], bad[part]) for part in (bad | ~bad, known | ~bad, ~known)])
            chosen[name] += f"{best.decision.config.objective.weight:g} " * bool(options[0])
    figures = {name: np.array(each) for name, each in runs.items()}
    report("In the alternation", ["AUROC", "Known kinds", "Unseen kinds"], figures, chosen)


def report(title: str, header: list[str], figures: dict[str, np.ndarray], chosen: dict[str, str]) -> None:
    """The change in the first figure is paired by seed, and has a 95% interval from Student's t."""
    baseline, rows = next(iter(figures.values())), []
    for name, each in figures.items():
        change = 100 * (each - baseline)[:, 0]
        doubt = stats.t.ppf(0.975, len(change) - 1) * stats.sem(change)
        paired = "" if each is baseline else f"{change.mean():+.2f} ± {doubt:.2f}"
        rows.append([name, *map(mean_and_deviation, each.T), paired, chosen[name]])
    print_table(title, ["Objective", *header, f"Change in {header[0]}", "Chosen"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    alone(given.data, given.seeds, unseen=True)
    alone(given.data, given.seeds, unseen=False)
    in_the_alternation(given.data, given.seeds)


if __name__ == "__main__":
    main()

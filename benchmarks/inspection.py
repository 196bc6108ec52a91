"""Image and pixel AUROC on inspection sets: with good images only, with known defects, and with hidden ones."""

import argparse
import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table, trained
from benchmarks.runs import MODES, Run, run
from benchmarks.sets import InspectionSet, each_set, shuffled
from dlmsvdd.data.dataset import Dataset
from dlmsvdd.evaluation.measure import Evaluation

HIDDEN = 0.02  # of the good images, and at least one
SCORERS = {  # that the table of parts takes out
    "surface_trained": ["surface_trained"],
    "surface_labelled": ["surface_labelled"],
    "layout": ["layout"],
    "The whole-image view": ["image_label_free", "image_labelled"],
}
Runs = Sequence[Evaluation]


def with_hidden_defects(data: InspectionSet, preset: str, seed: int) -> tuple[Evaluation, list[bool]]:
    """The evaluation, and whether the warning lists each hidden defect."""
    hidden = shuffled(data.defects, seed)[: max(1, round(HIDDEN * len(data.good)))]
    relabelled = [replace(sample, kind=None, mask=None) for sample in hidden]
    detector = trained(Dataset(data.good + relabelled), preset=preset, seed=seed)
    warnings = " ".join(detector.record.warnings)
    return detector.evaluate(data.test), [f"'{sample.name}'" in warnings for sample in hidden]


def mean(runs: Runs, figure: str) -> float | None:
    values = [getattr(each, figure) for each in runs]
    return None if None in values else float(np.mean(values))


def auroc_text(sets: Sequence[Runs]) -> str:
    """The mean over sets and seeds, with a 95% interval for the choice of test images."""
    areas = np.array([mean(runs, "auroc") for runs in sets], dtype=float)
    ends = np.array([np.mean(np.array([each.auroc_interval for each in runs]), axis=0) for runs in sets])
    below, above = np.linalg.norm(ends - areas[:, None], axis=0) / len(sets)
    return "{:.1f} ({:.1f} to {:.1f})".format(*(100 * (areas.mean() + step) for step in (0, -below, above)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets")
    parser.add_argument("--sets", nargs="+", help="only these")
    parser.add_argument(
        "--results", type=Path, help="a folder to keep runs in and resume from; empty it after a change"
    )
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--parts", nargs="+", default=[], choices=list(MODES)[2:], help="also train in these modes")
    parser.add_argument("--hidden", action="store_true", help="also hide defects among the good images")
    parser.add_argument("--peers", type=Path, help="a CSV of set, method, image_auroc and pixel_auroc, in percent")
    given = parser.parse_args()

    good: dict[str, list[Run]] = {}
    known: dict[str, list[Run]] = {}
    parts: dict[str, dict[str, list[Run]]] = {mode: {} for mode in given.parts}
    hidden: dict[str, list[tuple[Evaluation, list[bool]]]] = {}
    for data in each_set(given.data, given.sets):
        for mode, runs in ({"good": good, "known": known} | parts).items():
            runs[data.name] = [run(data, mode, given.preset, seed, given.results) for seed in range(given.seeds)]
        if given.hidden:
            hidden[data.name] = [with_hidden_defects(data, given.preset, seed) for seed in range(given.seeds)]

    peers = list(csv.DictReader(given.peers.read_text().splitlines())) if given.peers else []
    methods = list(dict.fromkeys(peer["method"] for peer in peers))

    def of_peers(name: str, figure: str) -> list[str]:
        found = {peer["method"]: peer[figure] for peer in peers if peer["set"] == name}
        return [found.get(method, "") for method in methods]

    modes = ["Good only", "Known defects"]
    rows = [
        [name, auroc_text([good[name]]), auroc_text([known[name]]), *of_peers(name, "image_auroc")] for name in good
    ]
    rows.append(["mean", auroc_text(list(good.values())), auroc_text(list(known.values())), *[""] * len(methods)])
    print_table("Image AUROC", ["Set", *modes, *methods], rows)
    for runs, mode in zip((good, known), modes, strict=True):
        by_seed = np.mean(np.array([[one.auroc for one in each] for each in runs.values()]), axis=0)
        print(f"{mode}, mean by seed: {np.round(100 * by_seed, 2).tolist()}")
    for figure in "pixel_auroc", "aupro", "pixel_average_precision", "false_alarm_rate", "recall":
        table = [[name, mean(good[name], figure), mean(known[name], figure)] for name in good]
        print_table(figure, ["Set", *modes], table)
    _print_scorers(good, known)
    if parts:
        areas = np.array([[mean(runs[name], "auroc") for runs in parts.values()] for name in good], dtype=float)
        table = [[name, *row] for name, row in zip([*good, "mean"], [*areas, areas.mean(0)], strict=True)]
        print_table("Image AUROC in other modes", ["Set", *parts], table)
    if hidden:
        _print_hidden(good, hidden)


def _print_scorers(*modes: dict[str, list[Run]]) -> None:
    rows: list[list[object]] = []
    for part, scorers in SCORERS.items():
        rows.append([part])
        for sets in modes:
            losses = {name: np.mean([each.loss_without(scorers) for each in runs]) for name, runs in sets.items()}
            most = max(losses, key=losses.__getitem__)
            rows[-1] += [np.mean(list(losses.values())), f"{100 * losses[most]:.1f} on {most}"]
    print_table("Image AUROC lost without a scorer", ["", "Good only", "At most", "Known defects", "At most"], rows)


def _print_hidden(good: dict[str, list[Run]], hidden: dict[str, list[tuple[Evaluation, list[bool]]]]) -> None:
    figures = {}
    for name, runs in hidden.items():
        pair = good[name], [evaluation for evaluation, _ in runs]
        listed = np.mean([each for _, each in runs])
        figures[name] = np.array([*(mean(each, figure) for figure in ("auroc", "recall") for each in pair), listed])
    figures["mean"] = np.mean(list(figures.values()), axis=0)
    header = ["Set", "AUROC, clean", "AUROC, hidden", "Recall, clean", "Recall, hidden", "Listed"]
    print_table("With defects hidden among the good images", header, [[name, *row] for name, row in figures.items()])


if __name__ == "__main__":
    main()

"""The plot of AUROC against the time that one image takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

COLOURS = "#0072b2", "#009e73", "#e69f00", "#d55e00"  # Okabe and Ito's, one for each model
MARKERS = "sD^v"  # one for each of a peer's runtimes


class Point(NamedTuple):
    name: str  # a preset, or "peer, runtime"
    seconds: float
    auroc: float
    mean_auroc: float | None


def plot(points: Sequence[Point], timed_on: str, sets: int, file: Path) -> None:
    figure = Figure((9, 4.6), layout="constrained")
    own, mean = figure.subplots(1, 2, sharex=True, sharey=True)
    models: dict[str, list[Point]] = {}
    for point in points:
        models.setdefault(point.name.partition(",")[0], []).append(point)
    for colour, runs in zip(COLOURS, models.values(), strict=False):
        for marker, point in zip(MARKERS if len(runs) > 1 else "o", runs, strict=False):
            own.plot(1000 * point.seconds, 100 * point.auroc, marker, color=colour, markersize=8, label=point.name)
            mean.plot(1000 * point.seconds, 100 * (point.mean_auroc or 0), marker, color=colour, markersize=8)
    for axes, title in (own, f"AUROC on {timed_on}"), (mean, f"Mean AUROC over {sets} sets"):
        axes.set(title=title, xlabel=f"Milliseconds for one image of {timed_on}, on one thread", xscale="log")
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        ticks = (tick * 10**power for power in range(4) for tick in (1, 2, 5))
        axes.set_xticks([tick for tick in ticks if axes.get_xlim()[0] <= tick <= axes.get_xlim()[1]])
        axes.grid(alpha=0.3)
    own.set_ylabel("Image AUROC, %")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    figure.savefig(file, dpi=110)

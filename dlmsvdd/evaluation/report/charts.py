"""The report's charts, as PNG bytes. They hold no text of the user's."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, ScalarFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

GOOD, BAD, INK = "#0072b2", "#d55e00", "#1f2933"  # Okabe and Ito's blue and vermilion, distinct without colour vision
WIDE_RANGE = 30.0  # score units past which the axis is compressed, so that severe defects do not squash the rest


def histogram(scores: np.ndarray, anomalous: np.ndarray, threshold: float) -> bytes:
    low, high = min(scores.min(), threshold) - 0.1, max(scores.max(), threshold) + 0.1
    if compressed := high - low > WIDE_RANGE:
        edges = 3 * np.sinh(np.linspace(np.arcsinh(low / 3), np.arcsinh(high / 3), 41))
    else:
        edges = np.linspace(low, high, 41)
    axes = _axes("Score (compressed scale)" if compressed else "Score", "Images")
    for chosen, name, colour, hatch in (~anomalous, "Good", GOOD, None), (anomalous, "Defective", BAD, "////"):
        if chosen.any():
            axes.hist(
                scores[chosen],
                edges.tolist(),
                histtype="stepfilled",
                fc=(colour, 0.4),
                ec=colour,
                hatch=hatch,
                label=name,
            )
    axes.axvline(threshold, color=INK, linestyle="--", linewidth=1.2, label="Threshold")
    if compressed:
        axes.set_xscale("asinh", linear_width=3)
        axes.set_xticks(
            [tick for tick in (-10, -3, 0, 3, 10, 30, *(10**k for k in range(2, 9))) if low <= tick <= high]
        )
        axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return _png(axes)


def roc(scores: np.ndarray, anomalous: np.ndarray, flagged: np.ndarray) -> bytes:
    alarms, recall, _ = roc_curve(anomalous, scores)
    point = flagged[~anomalous].mean(), flagged[anomalous].mean()
    return _curve(_axes("False alarms", "Recall"), (alarms, recall), point, chance=(0, 1))


def precision_recall(scores: np.ndarray, anomalous: np.ndarray, flagged: np.ndarray) -> bytes:
    precision, recall, _ = precision_recall_curve(anomalous, scores)
    point = flagged[anomalous].mean(), anomalous[flagged].mean() if flagged.any() else 1.0
    return _curve(_axes("Recall", "Precision"), (recall, precision), point, chance=(anomalous.mean(),) * 2)


def _curve(
    axes: Axes, line: tuple[np.ndarray, np.ndarray], point: tuple[float, float], chance: tuple[float, ...]
) -> bytes:
    axes.plot(*line, color=GOOD, linewidth=2)
    axes.plot((0, 1), chance, color="#9aa5b1", linestyle=":", label="Chance")
    axes.plot(*point, "o", color=BAD, label="At the threshold")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return _png(axes)


def _axes(across: str, up: str) -> Axes:
    axes = Figure((4.2, 3.4), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _png(axes: Axes) -> bytes:
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1)
    buffer = io.BytesIO()
    axes.figure.figure.savefig(buffer, format="png", dpi=170)
    return buffer.getvalue()

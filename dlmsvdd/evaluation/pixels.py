"""Pixel AUROC, AUPRO and pixel average precision of any model's anomaly maps, in NumPy alone."""

from dataclasses import dataclass

import numpy as np

AUPRO_LIMIT = 0.3  # the false-positive rate up to which the per-region overlap is integrated
BIN_BITS = 20  # of a float32: its sign, its exponent and 11 bits of its fraction


@dataclass(frozen=True)
class PixelFigures:
    """How well anomaly maps locate defects, in fractions."""

    auroc: float
    aupro: float
    average_precision: float


class PixelTally:
    """Histograms of pixels by score. They take 24 MiB, however many images are added.

    Every image weighs the same, whatever its size. The figures are exact for scores cut to 12 significant bits, so
    only scores within 0.05% of each other can be taken for a tie.

    >>> tally = PixelTally()
    >>> tally.add(np.array([[0.1, 0.2]]), None)
    >>> tally.add(np.array([[0.3, 0.9]]), np.array([[False, True]]))
    >>> tally.figures()
    PixelFigures(auroc=1.0, aupro=1.0, average_precision=1.0)
    """

    def __init__(self) -> None:
        self._good = np.zeros(2**BIN_BITS)  # a pixel counts as its share of its image
        self._faulty = np.zeros(2**BIN_BITS)  # likewise
        self._overlap = np.zeros(2**BIN_BITS)  # a faulty pixel counts as its share of its region

    def add(self, anomaly_map: np.ndarray, mask: np.ndarray | None) -> None:
        """Count one image. `mask` is not zero on the defects, and is None for a good image.

        Both arrays are (height, width) and cover the whole image, and their sizes may differ. The mask is never
        resized: each of its pixels takes the score of the cell under its centre. Upsample a coarse map first.
        """
        if anomaly_map.ndim != 2 or np.isnan(anomaly_map).any():
            raise ValueError(f"the anomaly map, of shape {anomaly_map.shape}, must be 2-D and hold no NaN")
        bins = _bins(anomaly_map).ravel()
        if mask is None:
            np.add.at(self._good, bins, 1 / bins.size)
            return
        if mask.ndim != 2 or not mask.any():
            raise ValueError(f"the mask, of shape {mask.shape}, must be 2-D and mark a defect; a good image has None")
        mask = mask.astype(bool, copy=False)
        height, width = anomaly_map.shape
        rows, columns = _cell_indices(mask.shape[0], height), _cell_indices(mask.shape[1], width)
        down, across = mask.nonzero()
        cells = rows[down] * width + columns[across]  # of the faulty pixels
        covered = np.outer(np.bincount(rows, minlength=height), np.bincount(columns, minlength=width)).ravel()
        faulty = np.bincount(cells, minlength=bins.size)
        np.add.at(self._good, bins, (covered - faulty) / mask.size)
        np.add.at(self._faulty, bins, faulty / mask.size)
        np.add.at(self._overlap, bins[cells], 1 / _region_areas(mask))

    def figures(self) -> PixelFigures | None:
        """Work out the figures. They are None unless there are both good and faulty pixels."""
        if not (self._good.any() and self._faulty.any()):
            return None
        used = np.flatnonzero(self._good + self._faulty)[::-1]  # the threshold falls through these bins
        good, faulty, overlap = (np.r_[0, each[used].cumsum()] for each in (self._good, self._faulty, self._overlap))
        false_positive_rate, recall = good / good[-1], faulty / faulty[-1]
        precision = faulty[1:] / (faulty + good)[1:]
        return PixelFigures(
            auroc=_mean_height(false_positive_rate, recall, 1.0),
            aupro=_mean_height(false_positive_rate, overlap / overlap[-1], AUPRO_LIMIT),
            average_precision=min(1.0, float(np.diff(recall) @ precision)),
        )


def _bins(scores: np.ndarray) -> np.ndarray:
    """Number the scores in rising order by their leading bits, which suits scores of any scale."""
    magnitude = np.abs(scores.astype(np.float32)).view(np.int32) >> (32 - BIN_BITS)
    return 2 ** (BIN_BITS - 1) + np.where(scores < 0, -magnitude, magnitude)


def _cell_indices(pixels: int, cells: int) -> np.ndarray:
    """Find the cell under the centre of each pixel, along one side."""
    return (2 * np.arange(pixels) + 1) * cells // (2 * pixels)


def _region_areas(mask: np.ndarray) -> np.ndarray:
    """Give the area of the 8-connected region of each true pixel, row by row. It joins runs of pixels by union-find."""
    padded = np.pad(mask, ((0, 0), (1, 1)))
    starts, ends = np.flatnonzero(np.diff(padded.ravel())).reshape(-1, 2).T
    # The runs in the next row that touch each run, at a corner too.
    touching = map(range, ends.searchsorted(starts + padded.shape[1]), starts.searchsorted(ends + padded.shape[1] + 1))
    parents = list(range(len(starts)))

    def root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    for run, below in enumerate(touching):
        for other in below:
            parents[root(other)] = root(run)
    regions, lengths = [root(run) for run in range(len(starts))], ends - starts
    return np.bincount(regions, lengths)[regions].repeat(lengths)


def _mean_height(x: np.ndarray, y: np.ndarray, limit: float) -> float:
    """Integrate a rising curve from x = 0 to `limit` by trapezoids, and divide by `limit`."""
    end = x.searchsorted(limit)  # the first point at or past the limit
    last = np.interp(limit, x[end - 1 : end + 1], y[end - 1 : end + 1])
    return min(1.0, float(np.trapezoid(np.r_[y[:end], last], np.r_[x[:end], limit]) / limit))

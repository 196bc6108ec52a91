"""Electroluminescence images of solar cells, read in place from the package elpv-dataset."""

import hashlib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from dlmsvdd.errors import DataError

CREDIT = (
    "Images: the ELPV solar-cell dataset by Buerhop-Lutz, Deitsch et al. (doi:10.4229/35thEUPVSEC20182018-5CV.3.15),\n"
    "from the package elpv-dataset. Licence: CC BY-NC-SA 4.0, which rules out commercial use."
)

SEED = 0
TRAINING = (150, 20)  # good, defective; few enough for the default preset to take minutes on two cores
HELD_OUT = (90, 40)


@dataclass(frozen=True)
class Cells:
    good: list[Path]
    defective: list[Path]


def choose_cells() -> tuple[Cells, Cells]:
    """Return the cells to train on, and others to test on."""
    cells = all_cells()
    training = Cells(cells.good[: TRAINING[0]], cells.defective[: TRAINING[1]])
    return training, Cells(cells.good[TRAINING[0] :][: HELD_OUT[0]], cells.defective[TRAINING[1] :][: HELD_OUT[1]])


def all_cells() -> Cells:
    """Return the cells that are surely good or surely defective, in the same shuffled order on every machine."""
    package = find_spec("elpv_dataset")
    if package is None or package.origin is None:
        raise DataError(
            "the demo's images come from the `demo` extra, which is not installed. Run: pip install elpv-dataset"
        )
    folder = Path(package.origin).parent / "data"
    # Each row is a path, the probability of a defect, and the type of cell.
    rows = [line.split() for line in (folder / "labels.csv").read_text().splitlines() if line.strip()]
    # A seeded hash gives a shuffle that no release of Python or NumPy can change.
    rows.sort(key=lambda row: hashlib.sha256(f"{SEED}:{row[0]}".encode()).digest())
    good = [folder / path for path, probability, _ in rows if float(probability) == 0]
    defective = [folder / path for path, probability, _ in rows if float(probability) == 1]
    return Cells(good, defective)

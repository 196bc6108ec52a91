"""The demo's images as a production line, which a station scores."""

import random
import time
from collections.abc import Iterator
from pathlib import Path

from dlmsvdd.client import Client
from dlmsvdd.results import FrameResult
from dlmsvdd.service.demo.cells import Cells
from dlmsvdd.service.demo.tour import GOOD_PER_DEFECT, MODEL
from dlmsvdd.station.watching import watch

CYCLE_SECONDS = 1.0


def replay(client: Client, cells: Cells) -> Iterator[FrameResult]:
    """Without end."""

    def conveyor() -> Iterator[Path]:
        chance = random.Random(0)
        while True:
            yield chance.choice(cells.good if chance.randrange(GOOD_PER_DEFECT + 1) else cells.defective)
            time.sleep(CYCLE_SECONDS)

    return watch(MODEL, conveyor(), part_id=r"(.+)\.", name="Demo line", client=client)

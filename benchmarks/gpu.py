"""Each stage on a GPU beside the CPU. It downloads nothing: images are drawn, and the backbone's weights are random."""

import argparse
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import timm
import torch
from scipy import ndimage

from benchmarks.harness import print_table, trained
from dlmsvdd import LpSVDD
from dlmsvdd.devices import resolve_device
from dlmsvdd.errors import ConfigError
from dlmsvdd.model import neighbours
from dlmsvdd.stats.ranking import auroc


def pictures(count: int, seed: int, spotted: bool) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    drawn = ndimage.uniform_filter(rng.integers(60, 200, (count, 256, 256), np.uint8), (1, 3, 3))
    for picture, (row, column) in zip(drawn, rng.integers(0, 240, (count, 2)), strict=True):
        picture[row : row + 16, column : column + 16] += 25 * spotted
    return list(drawn)


def stages(device: str, precision: str, weights: Path, count: int) -> dict[str, str]:
    """Seconds on the clock for each, with AUROC where there is one."""
    found: dict[str, str] = {}

    def clocked(name: str, work: Callable[[], Any]) -> Any:
        started, result = time.perf_counter(), work()
        if device.startswith("cuda"):
            torch.cuda.synchronize(device)
        found[name] = f"{time.perf_counter() - started:.2f}"
        return result

    settings = {"backbone": "resnet18", "weights": weights, "device": device, "precision": precision}
    good, defects = pictures(count, 0, False), pictures(20, 1, True)
    test = pictures(count // 2, 2, False) + pictures(count // 2, 3, True)
    trained(good[:5], **settings).score(test[0])
    detector = clocked(f"Fit {count} good images", lambda: trained(good, **settings))
    clocked("With 20 defects and 2 epochs", lambda: trained({"good": good, "spot": defects}, **settings, epochs=2))
    results = clocked(f"Score {len(test)} as a batch", lambda: detector.score(test))
    clocked("Score them one by one", lambda: [detector.score(picture) for picture in test])
    area = auroc(np.array([result.score for result in results]), np.arange(len(test)) >= count // 2)
    found["Their AUROC"] = f"{100 * area:.1f}"
    gpu = detector._trained.extractor.gpu
    bank = np.random.default_rng(0).normal(size=(neighbours.MAX_EXAMPLES, 512)).astype(np.float32)
    searches = {"NumPy": neighbours.search_numpy} | ({"FAISS": neighbours.search_faiss} if find_spec("faiss") else {})
    for name, search in searches.items():
        nearest = clocked(f"100 searches, {name}", lambda: [search(bank, row[None], 5, gpu) for row in bank[:100]])  # noqa: B023
        if [each[0] for each in nearest] != list(range(100)):
            raise RuntimeError(f"{name} does not find a point as its own nearest on {device}")
    low_rank = {"gamma": "median", "rank": 512}
    for name, size, options in ("exact", 25, {}), ("exact", 10, {"p": 1.5}), ("rpcholesky", 500, low_rank):
        points = np.random.default_rng(0).normal(size=(size * count, 128))
        model = LpSVDD(backend=name, **options, device=device, random_state=0)
        clocked(f"LpSVDD, {name}, p {model.p}, {len(points):,} points", lambda: model.fit(points))  # noqa: B023
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=int, default=100)
    given = parser.parse_args()
    try:
        device = resolve_device(given.device)
    except ConfigError as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        weights = Path(folder, "weights.safetensors")
        safetensors.torch.save_file(timm.create_model("resnet18", zero_init_last=False).state_dict(), weights)
        paths = [("cpu", "float32")]
        paths += [(str(device), "float32"), (str(device), "bfloat16")] if device.type == "cuda" else []
        columns = [stages(*path, weights, given.images) for path in paths]
    title = torch.cuda.get_device_name(device) if device.type == "cuda" else "No GPU"
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print_table(f"{title}, and {torch.get_num_threads()} threads", ["Seconds", *map(", ".join, paths)], rows)


if __name__ == "__main__":
    main()

"""Compare today's answers with the recorded ones. As a program, it checks every model of an unpacked release."""

import json
import sys
import warnings
from pathlib import Path

import pytest

from dlmsvdd import Detector, TrainingWarning

TOLERANCE = 2e-3  # of a score: another CPU rounds otherwise
PIXELS = {"box": {"abs": 1}, "area": {"rel": 0.02, "abs": 2}}  # and may move a region's edge
# In int8, one value that another CPU rounds the other way changes many after it. docs/performance.md (Agreement)
# allows a score 0.25 plus 3% for that. bfloat16 also keeps 8 bits of each value, so it gets the same.
ROUNDED_PATHS = "onnxruntime-int8", "torch-bfloat16"
ROUNDED_ABSOLUTE = 0.25
ROUNDED_RELATIVE = 0.03
UNROUNDED_FIELDS = "file", "threshold", "warnings", "conditions", "error"  # the network has no part in these


def differences(recorded, found, path=""):
    """Where `found` departs from what was recorded. It may have more fields."""
    if isinstance(recorded, dict) and isinstance(found, dict):
        for key, value in recorded.items():
            yield from differences(value, found.get(key, "missing"), f"{path}.{key}")
    elif isinstance(recorded, list) and isinstance(found, list) and len(recorded) == len(found):
        for value, other in zip(recorded, found, strict=True):
            yield from differences(value, other, path)
    elif (slack := PIXELS.get(path.rpartition(".")[2])) or isinstance(recorded, float):
        if found != pytest.approx(recorded, **(slack or {"rel": TOLERANCE, "abs": TOLERANCE})):
            yield f"{path}: {found} for {recorded}"
    elif found != recorded:
        yield f"{path}: {found!r:.200} for {recorded!r:.200}"


def rounded_differences(recorded, found, path):
    """Compare one result of a model that rounds. Ranks, regions and names can jump with a score, and are left out."""
    yield from differences({field: recorded[field] for field in UNROUNDED_FIELDS}, found, path)
    if recorded["score"] is None:
        return
    slack = ROUNDED_ABSOLUTE + ROUNDED_RELATIVE * abs(recorded["score"])
    if found["score"] != pytest.approx(recorded["score"], abs=slack):
        yield f"{path}.score: {found['score']} for {recorded['score']}"
    if abs(recorded["score"] - recorded["threshold"]) > slack:
        yield from differences(recorded["verdict"], found["verdict"], f"{path}.verdict")


def answers(detector, files, maps):
    results = detector.score(files, names=[file.name for file in files], heatmaps=maps, why=2)
    with warnings.catch_warnings(action="ignore", category=TrainingWarning):
        threshold = detector.with_rates(false_alarm_rate=0.2, review_rate=None).threshold
    return {
        "config": detector.config.model_dump(mode="json"),
        "record": detector.record.model_dump(mode="json"),
        "results": [result.model_dump(mode="json") for result in results],
        "threshold_at_20_percent": threshold,
    }


def record_model(release, name, detector, files):
    """Save a model with its answers to these files, which are in one folder of the release."""
    detector.save(folder := release / "models" / name)
    recorded = answers(Detector.load(folder), files, any(each.view == "patch" for each in detector.record.boundaries))
    recorded["images"] = files[0].parent.name
    recorded["scoring_path"] = json.loads((folder / "manifest.json").read_text())["scoring_path"]
    (release / "models" / f"{name}.json").write_text(json.dumps(recorded))
    return recorded


def model_differences(release, name, detector=None):
    recorded = json.loads((release / "models" / f"{name}.json").read_text())
    detector, images = detector or Detector.load(release / "models" / name), release / recorded.pop("images", "images")
    files, maps = [images / each["file"] for each in recorded["results"]], recorded["results"][0]["heatmap"] is not None
    found = answers(detector, files, maps)
    # Release 1 had no such warning. One of its tiny models earns it.
    if recorded["record"]["metrics"]["recall"] == 0 and "misses most" not in str(recorded["record"]["warnings"]):
        found["record"]["warnings"] = [each for each in found["record"]["warnings"] if "misses most" not in each]
    lines = []
    if recorded.pop("scoring_path", None) in ROUNDED_PATHS:
        for old, new in zip(recorded.pop("results"), found["results"], strict=True):
            lines += rounded_differences(old, new, f"{name}.{old['file']}")
    return [*lines, *differences(recorded, found, name)]


def model_format(release):
    return json.loads((release / "models" / "good_only" / "manifest.json").read_text())["format_version"]


def model_names(release):
    return sorted(file.stem for file in (release / "models").glob("*.json"))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    sys.exit("\n".join(line for name in model_names(folder) for line in model_differences(folder, name)[:5]) or 0)

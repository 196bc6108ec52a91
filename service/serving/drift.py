"""A version's drift, from its newest results in the history. Nothing is stored, so every API process agrees."""

from contextlib import suppress

from dlmsvdd.client.replies import DriftPointReply, DriftReply
from dlmsvdd.evaluation.drift import MIN_IMAGES, STREAM, WINDOWS, drift_levels
from dlmsvdd.workers.store import Store
from dlmsvdd.workers.store.errors import NotFoundError
from dlmsvdd.workers.store.registry import Version

WINDOW = max(WINDOWS)


def measure_drift(store: Store, version: Version, count: int = STREAM) -> DriftReply:
    """Compute a version's drift, from enough results for the newest `count` levels to rest on whole windows."""
    results = store.history.p_values(version.model, version.version, count + WINDOW - 1)
    times, p_values = [time for time, _ in results], [p_value for _, p_value in results]
    points, recent = [], p_values[-WINDOW:]
    if len(p_values) >= MIN_IMAGES:
        levels = drift_levels(p_values, version.record["counts"]["calibration"]).round(4).tolist()
        pairs = list(zip(times, levels, strict=True))[MIN_IMAGES - 1 :][-STREAM:]
        points = [DriftPointReply.model_validate({"time": time, "level": level}) for time, level in pairs]
    return DriftReply(
        version=version.version,
        images=len(recent),
        level=points[-1].level if points else None,
        alarm=bool(points) and points[-1].level > 1,
        mean_p_value=sum(recent) / len(recent) if recent else None,
        points=points,
    )


def current_drifts(store: Store) -> dict[tuple[str, int], DriftReply]:
    """Compute the latest drift of each version in use, by model and version number."""
    drifts = {}
    for model, number in store.history.versions_in_use():
        with suppress(NotFoundError):  # deleted since it scored
            drifts[model, number] = measure_drift(store, store.registry.version(model, number), count=1)
    return drifts

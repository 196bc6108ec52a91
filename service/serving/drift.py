"""A version's drift, from its newest results in the history. Nothing is stored, so every API process agrees."""

from dataclasses import dataclass

from dlmsvdd.client.replies import DriftPointReply, DriftReply
from dlmsvdd.evaluation.drift import MIN_IMAGES, STREAM, WINDOWS, drift_levels
from dlmsvdd.workers.store import Store
from dlmsvdd.workers.store.errors import NotFoundError
from dlmsvdd.workers.store.registry import Version

WINDOW = max(WINDOWS)


@dataclass(frozen=True)
class Stream:
    """The time and p-value of each result, oldest first."""

    version: Version
    results: list[tuple[float, float]]

    def drift(self) -> DriftReply:
        times, p_values = [time for time, _ in self.results], [p_value for _, p_value in self.results]
        points, recent = [], p_values[-WINDOW:]
        if len(p_values) >= MIN_IMAGES:
            levels = drift_levels(p_values, self.version.record["counts"]["calibration"]).round(4).tolist()
            pairs = list(zip(times, levels, strict=True))[MIN_IMAGES - 1 :][-STREAM:]
            points = [DriftPointReply.model_validate({"time": time, "level": level}) for time, level in pairs]
        return DriftReply(
            version=self.version.version,
            images=len(recent),
            level=points[-1].level if points else None,
            alarm=bool(points) and points[-1].level > 1,
            mean_p_value=sum(recent) / len(recent) if recent else None,
            points=points,
        )


def read_stream(store: Store, version: Version, points: int = STREAM) -> Stream:
    """Enough results for the newest `points` levels to rest on whole windows."""
    return Stream(version, store.history.p_values(version.model, version.version, points + WINDOW - 1))


def watched_streams(store: Store) -> list[Stream]:
    streams = []
    for model, number in store.history.watched():
        try:
            streams.append(read_stream(store, store.registry.version(model, number), points=1))
        except NotFoundError:  # deleted since it scored
            continue
    return streams

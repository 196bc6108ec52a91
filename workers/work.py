"""What an attempt does. Importing torch takes seconds, so that waits until the process has reported."""

import csv
import io
from collections.abc import Callable

from dlmsvdd.config import Config
from dlmsvdd.progress import Progress, track
from dlmsvdd.store.blobs import Blobs
from dlmsvdd.store.errors import DamagedError
from dlmsvdd.store.registry import SavedModel
from dlmsvdd.table import cell, row
from workers.messages import Checkpointed, Logged, Message, Scored, Task, Trained

Send = Callable[[Message], None]


def train(task: Task, progress: Progress, send: Send) -> Trained:
    config, blobs = Config.parse({"device": task.device} | task.config), task.location.blobs()
    dataset = task.listing.fetch(blobs, task.folder / "images", progress)
    progress("starting", 0, 1)
    from dlmsvdd.features.disk_memo import OnDisk
    from dlmsvdd.model.saved import save_model
    from dlmsvdd.training import pipeline
    from dlmsvdd.training.checkpoint import Checkpoints

    progress("starting", 1, 1)
    checkpoints = Checkpoints(
        _last_checkpoint(task, blobs, send), lambda new: send(Checkpointed(digest=blobs.put(new)))
    )
    memo = OnDisk(task.location.home / "features", megabytes) if (megabytes := task.location.feature_cache_mb) else None
    model = pipeline.train(dataset, config, progress, checkpoints, memo=memo)
    record = model.full_record()
    for line in record.choices + record.warnings:
        send(Logged(line=line))
    progress("saving", 0, 1)
    save_model(model, task.folder / "model")
    files = blobs.put_folder(task.folder / "model")
    progress("saving", 1, 1)
    return Trained(
        saved=SavedModel(files, config.model_dump(mode="json"), model.threshold, record.model_dump(mode="json"))
    )


def score(task: Task, progress: Progress, send: Send) -> Scored:
    """The rows have no header, so that those of a job's shards can be joined."""
    blobs = task.location.blobs()
    samples = task.listing.fetch(blobs, task.folder / "images", progress).samples
    progress("starting", 0, 1)
    from dlmsvdd.devices import resolve_device
    from dlmsvdd.model.saved import load_model

    blobs.fetch_folder(task.model or {}, task.folder / "model")
    model = load_model(task.folder / "model", resolve_device(task.device))
    progress("starting", 1, 1)
    results = model.score([(sample.name, sample.source) for sample in samples], heatmaps=False, why=0)
    text = io.StringIO()
    for sample, result in zip(samples, track(results, len(samples), "scoring", progress), strict=True):
        csv.writer(text).writerow([*row(result), cell(sample.kind or "normal")])
    return Scored(output=blobs.put(text.getvalue().encode()))


def _last_checkpoint(task: Task, blobs: Blobs, send: Send) -> bytes | None:
    try:
        return None if task.checkpoint is None else b"".join(blobs.read(task.checkpoint, "checkpoint"))
    except DamagedError as error:
        send(Logged(line=f"starting again from epoch 0, because {error}"))
        return None

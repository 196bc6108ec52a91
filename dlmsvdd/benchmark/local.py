"""Runs in this process. They share the backbones, and what those have computed."""

from collections.abc import Iterator, Sequence

from dlmsvdd.backbones.caches import MemoryCache
from dlmsvdd.backbones.loading import load_backbones
from dlmsvdd.benchmark.protocols import Run
from dlmsvdd.benchmark.result_store import ResultStore
from dlmsvdd.config import Config
from dlmsvdd.progress import Progress, track
from dlmsvdd.training.pipeline import fit_model, prepare


def run_here(store: ResultStore, runs: Sequence[Run], progress: Progress) -> Iterator[Run]:
    """Yields each run once it is in the result store."""
    data, config = store.data, Config.parse(store.settings)
    backbones = load_backbones(config)
    cache = MemoryCache(config.training.cache_mb)
    test = [(str(index), image) for index, image in enumerate(data.test.images)]
    for run in runs:
        config = Config.parse(store.settings_of(run))
        # The model keeps the cache, so runs share the test images too.
        model = fit_model(prepare(run.training_set(data), config, progress, cache, backbones=backbones))
        results = list(track(model.score(test, heatmaps=False, why=0), len(test), "scoring", progress))
        store.add(run, run.figures(data, results), model.decision.training_record.choices)
        yield run

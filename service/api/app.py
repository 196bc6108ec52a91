"""Putting the application together."""

import threading
from importlib.metadata import version

from fastapi import FastAPI

from dlmsvdd.store import Store
from service.api.deps import Parts
from service.api.guards import LoopbackOnly, StateBodyLimit
from service.api.metrics import Metrics, TimeRequests
from service.api.problems import OPENAPI_RESPONSES, answer_errors_with_problems
from service.api.routes import datasets, health, jobs, models, score
from service.api.scoring import Scorer
from service.settings import Settings


def create_app(settings: Settings, store: Store, stopping: threading.Event) -> FastAPI:
    app = FastAPI(
        title="dlmsvdd",
        summary="Upload images, train a model on them through a job, and score new images against it.",
        version=version("dlmsvdd"),
        redoc_url=None,
        responses=OPENAPI_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
    )
    metrics = Metrics()
    app.state.parts = Parts(settings, store, Scorer(store.registry, settings.cached_models), metrics, stopping)
    for module in (datasets, jobs, models, score, health):
        app.include_router(module.router)
    answer_errors_with_problems(app)
    # The last one added is the first to see a request.
    app.add_middleware(StateBodyLimit)
    app.add_middleware(LoopbackOnly)
    app.add_middleware(TimeRequests, metrics=metrics)
    return app

"""The checks that a version must pass before an alias moves to it."""

import anyio

from dlmsvdd.errors import ModelError
from dlmsvdd.replies import GateReply, ModelSummaryReply
from dlmsvdd.service.api.deps import Service
from dlmsvdd.service.serving.model_cache import Loaded
from dlmsvdd.workers.store.errors import ConflictError
from dlmsvdd.workers.store.registry import DEFAULT_ALIAS, Version


async def check_promotion(service: Service, model: ModelSummaryReply, alias: str, version: Version) -> None:
    """Refuse a version that does not load or, for production, fails the gate. Loading also warms the cache."""
    candidate, store = await service.models.load(version), service.store
    current = model.aliases.get(alias)
    if alias != DEFAULT_ALIAS or current in (None, version.version):
        return
    if (gate := await anyio.to_thread.run_sync(store.aliases.gate, model.name)) is None:
        return
    incumbent = await anyio.to_thread.run_sync(store.registry.version, model.name, current or 0)
    try:
        serving = await service.models.load(incumbent)
    except ModelError:
        raise ConflictError(
            f"the gate cannot compare with version {current}, which does not load; roll back, or remove the gate"
        ) from None
    new, old = await anyio.to_thread.run_sync(_aurocs, service, gate, [candidate, serving])
    if new < old - gate.tolerance:
        raise ConflictError(
            f"the gate refuses version {version.version}: its AUROC on dataset {gate.dataset} is {new:.4f}, against "
            f"{old:.4f} for version {current}, and the tolerance is {gate.tolerance:g}"
        )


def _aurocs(service: Service, gate: GateReply, versions: list[Loaded]) -> list[float]:
    with service.store.fetched(gate.dataset, gate.snapshot) as dataset:
        return [detector.evaluate(dataset).auroc or 0.0 for _, detector in versions]

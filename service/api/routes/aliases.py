"""Promoting, rolling back, and the gate."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool

from dlmsvdd.replies import AliasReply, GateReply, MoveReply, PageReply
from dlmsvdd.service.api.auth import ADMIN, SCORE, TRAIN
from dlmsvdd.service.api.deps import DEFAULT_PAGE, Caller, Limit, Offset, Service
from dlmsvdd.service.api.promotion import check_promotion
from dlmsvdd.service.api.request_limits import MAX_JSON_BODY
from dlmsvdd.service.api.schemas import AliasName, AliasRequest, GateRequest
from dlmsvdd.workers.store.errors import ConflictError

router = APIRouter(prefix="/v1/models/{name}", tags=["aliases"], max_body_size=MAX_JSON_BODY)


@router.put("/aliases/{alias}", dependencies=[ADMIN])
async def set_alias(service: Service, key: Caller, name: str, alias: AliasName, body: AliasRequest) -> AliasReply:
    """Point an alias at a version, if that loads and passes any gate. A bare name means the alias `production`."""
    model = await run_in_threadpool(service.store.registry.get, name)
    version = await run_in_threadpool(service.store.registry.version, name, body.version)
    if "previous" in body.model_fields_set and (now := model.aliases.get(alias)) not in (body.previous, body.version):
        raise ConflictError(f"someone has moved {alias} meanwhile, to {f'version {now}' if now else 'no version'}")
    await check_promotion(service, model, alias, version)
    await run_in_threadpool(service.store.aliases.set, model, alias, body.version, key)
    service.models.remember(f"{name}@{alias}", version)
    return AliasReply(model=name, alias=alias, version=body.version)


@router.post("/aliases/{alias}/rollback", dependencies=[ADMIN])
async def roll_back(
    service: Service,
    key: Caller,
    name: str,
    alias: str,
    to: Annotated[int | None, Query(description="If given, refuse to go to any other version.")] = None,
) -> AliasReply:
    """Return to the version before the last move; again for the one before that. The gate does not apply."""
    model = await run_in_threadpool(service.store.registry.get, name)
    if to is not None and to != await run_in_threadpool(service.store.aliases.way_back, model, alias):
        now = model.aliases.get(alias)
        raise ConflictError(f"a rollback would not go to version {to}: {alias} has moved, and is now version {now}")
    version, _ = await service.models.load(await run_in_threadpool(service.store.aliases.rollback_target, model, alias))
    number = await run_in_threadpool(service.store.aliases.rollback, model, alias, key)
    service.models.remember(f"{name}@{alias}", version)
    return AliasReply(model=name, alias=alias, version=number)


@router.delete("/aliases/{alias}", dependencies=[ADMIN], status_code=204)
def delete_alias(service: Service, key: Caller, name: str, alias: str) -> None:
    service.store.aliases.delete(name, alias, key)


@router.get("/history", dependencies=[SCORE, TRAIN])
def alias_history(service: Service, name: str, limit: Limit = DEFAULT_PAGE, offset: Offset = 0) -> PageReply[MoveReply]:
    """List each move of an alias and the key that made it, newest first."""
    return service.store.aliases.history(name, limit, offset)


@router.put("/gate", dependencies=[ADMIN])
def set_gate(service: Service, name: str, body: GateRequest) -> GateReply:
    """From now on, refuse to move `production` to a version whose AUROC on this snapshot is lower."""
    return service.store.aliases.set_gate(name, body.dataset, body.snapshot, body.tolerance)


@router.delete("/gate", dependencies=[ADMIN], status_code=204)
def delete_gate(service: Service, name: str) -> None:
    service.store.aliases.delete_gate(name)

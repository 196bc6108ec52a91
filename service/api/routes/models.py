"""Reading the registry and moving aliases."""

from fastapi import APIRouter

from service.api.deps import DEFAULT_PAGE, Limit, Offset, Service
from service.api.limits import MAX_JSON_BODY
from service.api.schemas import (
    AliasName,
    AliasReply,
    AliasRequest,
    ModelReply,
    ModelSummaryReply,
    PageReply,
    VersionReply,
    VersionSummaryReply,
)

router = APIRouter(prefix="/v1/models", tags=["models"], max_body_size=MAX_JSON_BODY)


@router.get("")
def list_models(service: Service, limit: Limit = DEFAULT_PAGE, offset: Offset = 0) -> PageReply[ModelSummaryReply]:
    """In order of name."""
    return PageReply[ModelSummaryReply].model_validate(service.store.registry.page(limit, offset))


@router.get("/{name}")
def get_model(service: Service, name: str) -> ModelReply:
    return ModelReply(**vars(service.store.registry.get(name)), versions=list_versions(service, name).items)


@router.get("/{name}/versions")
def list_versions(
    service: Service, name: str, limit: Limit = DEFAULT_PAGE, offset: Offset = 0
) -> PageReply[VersionSummaryReply]:
    """Newest first."""
    page = service.store.registry.versions(name, limit, offset)
    items = [VersionSummaryReply.of(version) for version in page.items]
    return PageReply(items=items, total=page.total, limit=limit, offset=offset)


@router.get("/{name}/versions/{version}")
def get_version(service: Service, name: str, version: int) -> VersionReply:
    return VersionReply.of(service.store.registry.version(name, version))


@router.put("/{name}/aliases/{alias}")
def set_alias(service: Service, name: str, alias: AliasName, body: AliasRequest) -> AliasReply:
    """Point an alias at a version. A model's bare name means the alias `production`."""
    service.store.registry.set_alias(name, alias, body.version)
    return AliasReply(model=name, alias=alias, version=body.version)

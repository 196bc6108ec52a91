"""Uploading, reading and deleting datasets."""

from typing import Annotated

from fastapi import APIRouter, File, Response

from dlmsvdd.replies import DatasetReply, DatasetSummaryReply, PageReply
from service.api.deps import DEFAULT_PAGE, Limit, Offset, Service
from service.api.limits import MAX_DATASET_BODY, MAX_FILES
from service.api.uploads import DatasetForm, open_upload

router = APIRouter(
    prefix="/v1/datasets",
    tags=["datasets"],
    max_body_size=MAX_DATASET_BODY,
    form_limits={"max_files": MAX_FILES, "max_fields": 2 * MAX_FILES, "max_part_size": 4096},
)


@router.post("", status_code=201)
def upload_dataset(service: Service, form: Annotated[DatasetForm, File()], response: Response) -> DatasetReply:
    """Store a ZIP, or images with labels. A file that cannot be used is listed in `skipped` with its reason."""
    with open_upload(form) as dataset:
        stored = service.store.datasets.add(dataset)
    response.headers["Location"] = f"{router.prefix}/{stored.id}"
    return DatasetReply.model_validate(stored)


@router.get("")
def list_datasets(service: Service, limit: Limit = DEFAULT_PAGE, offset: Offset = 0) -> PageReply[DatasetSummaryReply]:
    """Newest first."""
    return PageReply[DatasetSummaryReply].model_validate(service.store.datasets.page(limit, offset))


@router.get("/{id}")
def get_dataset(service: Service, id: str) -> DatasetReply:
    return DatasetReply.model_validate(service.store.datasets.get(id))


@router.post("/{id}/images")
def add_images(service: Service, id: str, form: Annotated[DatasetForm, File()]) -> DatasetReply:
    """Add to a dataset, as its next snapshot. An image that it holds under the same name and label is not repeated."""
    with open_upload(form, adding=True) as dataset:
        return DatasetReply.model_validate(service.store.datasets.add(dataset, to=id))


@router.delete("/{id}", status_code=204)
def delete_dataset(service: Service, id: str) -> None:
    """Refused while a job or a gate needs it. Models trained on it stay."""
    service.store.datasets.delete(id)

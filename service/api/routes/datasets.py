"""Uploading, reading, relabelling and deleting datasets."""

from typing import Annotated

from fastapi import APIRouter, File, Path, Query, Response

from dlmsvdd.client.replies import DatasetReply, DatasetSummaryReply, ImageReply, PageReply
from dlmsvdd.service.api.deps import DEFAULT_PAGE, KeyName, Limit, Offset, Service
from dlmsvdd.service.api.limits import MAX_DATASET_BODY, MAX_FILES, MAX_INTEGER, MAX_JSON_BODY
from dlmsvdd.service.api.pictures import PICTURE, Size, stored_picture
from dlmsvdd.service.api.schemas import LabelsRequest
from dlmsvdd.service.api.uploads import DatasetForm, open_upload

router = APIRouter(
    prefix="/v1/datasets",
    tags=["datasets"],
    max_body_size=MAX_DATASET_BODY,
    form_limits={"max_files": MAX_FILES, "max_fields": 2 * MAX_FILES, "max_part_size": 4096},
)


@router.post("", status_code=201)
def upload_dataset(
    service: Service, key_name: KeyName, form: Annotated[DatasetForm, File()], response: Response
) -> DatasetReply:
    """Store a ZIP, or images with labels. A file that cannot be used is listed in `skipped` with its reason."""
    with open_upload(form) as dataset:
        stored = service.store.datasets.add(dataset, name=form.name or None, key_name=key_name)
    response.headers["Location"] = f"{router.prefix}/{stored.id}"
    return stored


@router.get("")
def list_datasets(service: Service, limit: Limit = DEFAULT_PAGE, offset: Offset = 0) -> PageReply[DatasetSummaryReply]:
    """List the datasets, newest first."""
    return service.store.datasets.page(limit, offset)


@router.get("/{id}")
def get_dataset(service: Service, id: str) -> DatasetReply:
    return service.store.datasets.get(id)


@router.post("/{id}/images")
def add_images(service: Service, key_name: KeyName, id: str, form: Annotated[DatasetForm, File()]) -> DatasetReply:
    """Add to a dataset, as its next snapshot. An image that it holds under the same name and label is not repeated."""
    with open_upload(form, adding=True) as dataset:
        return service.store.datasets.add(dataset, to=id, key_name=key_name)


@router.get("/{id}/images")
def list_images(
    service: Service,
    id: str,
    snapshot: Annotated[int | None, Query(ge=1, le=MAX_INTEGER, description="Default: the latest.")] = None,
    label: Annotated[str | None, Query(description="normal, a kind of defect, or anomalous for every kind.")] = None,
    name: Annotated[str | None, Query(description="The whole name, as a result's `nearest` gives it.")] = None,
    limit: Limit = DEFAULT_PAGE,
    offset: Offset = 0,
) -> PageReply[ImageReply]:
    """List each image's label and where that came from, in the order of upload."""
    return service.store.labels.page(id, limit, offset, snapshot=snapshot, label=label, name=name)


@router.get("/{id}/images/{number}/picture", **PICTURE)
async def image_picture(
    service: Service, id: str, number: Annotated[int, Path(ge=0, le=MAX_INTEGER)], size: Size = 1024
) -> Response:
    """Get the image, upright, as a JPEG."""
    store = service.store
    return await stored_picture(
        service, lambda: b"".join(store.blobs.read(store.labels.image(id, number), f"image {number}")), size
    )


@router.post("/{id}/labels", max_body_size=MAX_JSON_BODY)
def correct_labels(service: Service, key_name: KeyName, id: str, body: LabelsRequest) -> DatasetReply:
    """Give these images another label, in the dataset's next snapshot."""
    return service.store.labels.correct(id, body.images, body.label, key_name)


@router.delete("/{id}", status_code=204)
def delete_dataset(service: Service, id: str) -> None:
    """Delete a dataset, unless a job or a gate needs it. Models trained on it stay."""
    service.store.datasets.delete(id)

"""Turning an upload form into a dataset, by the readers and labelling rules that the command line uses."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self, TypeVar

from fastapi import UploadFile
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from dlmsvdd.data.dataset import Dataset, open_dataset
from dlmsvdd.data.labelling import Labelling
from dlmsvdd.data.pairing import may_be_a_mask, pair_masks
from dlmsvdd.data.subsets import Split
from dlmsvdd.data.vocabulary import check_kind
from dlmsvdd.errors import DataError
from dlmsvdd.service.api.request_limits import MAX_NAME

T = TypeVar("T")


def _drop_if_unfilled(values: Any) -> Any:
    """A browser sends a field that was left blank as one empty string."""
    return [] if values == [""] else values


Repeated = Annotated[list[T], BeforeValidator(_drop_if_unfilled)]


class DatasetForm(BaseModel):
    model_config = ConfigDict(extra="forbid")

    file: Repeated[UploadFile] = Field(default=[], description="One ZIP, laid out as for `dlmsvdd train`.")
    files: Repeated[UploadFile] = Field(default=[], description="Images, in place of a ZIP.")
    labels: Repeated[str] = Field(default=[], description="One for each of `files`, or one for all. Default: normal.")
    normal: Repeated[str] = Field(default=[], description="Further folder names or labels that mean normal.")
    anomalous: Repeated[str] = Field(default=[], description="Folder names or labels that mean a defect.")
    skip: Repeated[str] = Field(default=[], description="Folder names or labels to leave out.")
    split: Split = Field(default="train", description="Of a ZIP that has several.")
    all_normal: bool = Field(default=False, description="Take every image as normal.")
    name: str = Field(default="", max_length=MAX_NAME, description="What to call a new dataset.")

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.file and self.files:
            raise ValueError("send a ZIP as `file` or images as `files`, not both")
        if not self.file and not self.files:
            raise ValueError("send a multipart form with a ZIP as `file`, or with images as `files`")
        if len(self.file) > 1:
            raise ValueError("`file` takes one ZIP; images go in `files`")
        if self.file and self.labels:
            raise ValueError("`labels` goes with `files`; a ZIP is labelled by its folders or its manifest")
        if len(self.labels) not in (0, 1, len(self.files)):
            raise ValueError(
                f"there are {len(self.labels)} labels for {len(self.files)} files; give one each, or one for all"
            )
        for label in filter(str.strip, self.labels):
            check_kind(" ".join(label.split()))
        return self


@contextmanager
def open_upload(form: DatasetForm, kinds: Sequence[str] | None, questions: set[str] | None = None) -> Iterator[Dataset]:
    """Open the form's dataset, whose files last until the block ends. No uploaded name is used as a path.

    `kinds` are those of the dataset that it is added to, or None for a new one. `questions` is as in `Labelling`.
    """
    adding = kinds is not None
    labelling = Labelling.of(form.normal, form.all_normal, form.anomalous, form.skip)
    labelling = replace(labelling, needs_normal=not adding, adding=adding, kinds=(*(kinds or ()),), questions=questions)
    if adding and form.name:
        raise DataError("`name` is for a new dataset")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dlmsvdd-")))
        names: dict[str, str] = {}
        if form.file:
            data = _save(form.file[0], folder / "upload.zip")
        else:
            data, names = _save_with_manifest(form, folder)
        own_name = PurePosixPath(form.file[0].filename or "").stem if form.file else ""
        dataset = stack.enter_context(open_dataset(data, labelling, split=form.split, confine=True, own_name=own_name))
        samples = [replace(sample, name=names.get(sample.name, sample.name)) for sample in dataset.samples]
        skipped = [replace(skip, file=names.get(skip.file, skip.file)) for skip in dataset.skipped]
        dataset = replace(dataset, samples=samples, skipped=skipped)
        yield _with_masks_paired(dataset, adding) if names else dataset


def _with_masks_paired(dataset: Dataset, adding: bool) -> Dataset:
    """Among loose files, `a_mask.png` is the mask of `a.png`, which may have come with an earlier upload."""
    samples, alone = dataset.samples, []
    masks = [each for each in samples if PurePosixPath(each.name).stem.endswith("_mask") and may_be_a_mask(each.source)]
    images = [each for each in samples if each not in masks]
    for mask, number in zip(
        masks, pair_masks([each.name for each in masks], [each.name for each in images]), strict=True
    ):
        if number is None:
            alone.append(mask)
        else:
            images[number] = replace(images[number], mask=mask.source)
    images += [] if adding else alone
    return replace(dataset, samples=images, masks=alone if adding else [], readings=dataset.readings_of(images))


def _save_with_manifest(form: DatasetForm, folder: Path) -> tuple[Path, dict[str, str]]:
    """Save the form's images with a manifest. Return the manifest, and each saved file's uploaded name."""
    labels = form.labels if len(form.labels) > 1 else (form.labels or ["normal"]) * len(form.files)
    names, rows = {}, []
    for number, (upload, label) in enumerate(zip(form.files, labels, strict=True), 1):
        path = _save(upload, folder / f"file-{number}")
        names[path.name] = upload.filename or path.name
        rows.append(json.dumps({"path": path.name, "label": label}) + "\n")
    manifest = folder / "labels"
    manifest.write_text("".join(rows))
    return manifest, names


def _save(upload: UploadFile, path: Path) -> Path:
    # Closing the upload frees its own copy on disk.
    with upload.file as source, path.open("wb") as target:
        shutil.copyfileobj(source, target)
    return path

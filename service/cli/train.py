"""`dlmsvdd train`."""

from pathlib import Path
from typing import Annotated

import typer

from dlmsvdd.data.vocabulary import listed
from dlmsvdd.record import Record
from dlmsvdd.service.cli.display import list_skipped, progress_bars, remark, say, show_findings
from dlmsvdd.service.cli.options import (
    AllNormal,
    Anomalous,
    Assignments,
    ConfigFile,
    Data,
    Normal,
    Preset,
    Seed,
    Skip,
    label_options,
)
from dlmsvdd.service.cli.threshold import threshold_line


def train(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.", readable=False)],
    preset: Preset = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    seed: Seed = None,
    normal: Normal = None,
    all_normal: AllNormal = False,
    anomalous: Anomalous = None,
    skip: Skip = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep up to 2 GiB of features here, for training again.")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Also show the scorers, and all that was chosen.")] = False,
) -> None:
    """Train a model on good images, and on any known defects."""
    from dlmsvdd.config import Config
    from dlmsvdd.data.dataset import open_dataset
    from dlmsvdd.data.labelling import Labelling
    from dlmsvdd.model.io.folder import check_destination
    from dlmsvdd.service.cli.settings_file import read_settings

    settings = Config.parse(read_settings(config, assignments or (), preset=preset, seed=seed))
    check_destination(out)
    with open_dataset(data, Labelling.of(**label_options(normal, all_normal, anomalous, skip))) as dataset:
        for reading in dataset.readings:
            remark(reading)
        from dlmsvdd.detector import Detector

        with progress_bars() as progress:
            detector = Detector(settings).fit(dataset, progress=progress, cache=cache, time_left=progress.time_left)
    detector.save(out)

    record = detector.record
    list_skipped(record.skipped)
    for line in [
        *_summary(record),
        *(_details(record) if verbose else ()),
        threshold_line(detector),
        f"Saved to {out}",
    ]:
        say(line)
    show_findings(record.findings)


def _summary(record: Record) -> list[str]:
    counts, recall = record.counts, record.metrics["recall"]
    lines = [
        f"Trained on {counts['normal']} good and {counts['anomalous']} defective images; {counts['skipped']} skipped."
    ]
    if recall is None:
        lines.append("No defect was known, so check what it catches with `dlmsvdd evaluate`.")
    else:
        lines.append(f"It caught {recall:.0%} of the known defects, each held out of the fit.")
    return lines


def _details(record: Record) -> list[str]:
    lines = []
    if record.parts:
        lines.append(
            f"The good images show {record.parts.good} parts, and {record.parts.calibration} set the threshold."
        )
    lines += [f"  One part: {listed(names, most=len(names))}" for names in record.groups]
    for boundary in record.boundaries:
        name = f"{boundary.scorer}, {boundary.view} view:"
        evidence = "" if boundary.auroc is None else f", held-out AUROC {boundary.auroc:.3f}"
        lines.append(f"  {name:22} weight {boundary.weight:.2f}{evidence}")
    if record.metrics["auroc"] is not None:
        lines.append(f"On held-out training images: AUROC {record.metrics['auroc']:.3f}.")
    for subject, classes in record.classes.items():
        shares = [each.accuracy for each in classes if each.accuracy is not None]
        evidence = f"; held-out accuracy {sum(shares) / len(shares):.0%}" if shares else ""
        lines.append(f"It names the {subject}: {listed(each.name for each in classes)}{evidence}.")
    return lines + record.choices

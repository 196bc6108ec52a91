"""`dlmsvdd update`."""

from pathlib import Path
from typing import Annotated

import typer

from dlmsvdd.service.cli.display import progress_bars, say, show_findings
from dlmsvdd.service.cli.options import AllNormal, Anomalous, ModelFolder, Normal, Skip, label_options


def update(
    folder: ModelFolder,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A few good or defective images, as for `train`.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to save the new model.")],
    normal: Normal = None,
    all_normal: AllNormal = False,
    anomalous: Anomalous = None,
    skip: Skip = None,
) -> None:
    """Teach a model a few images that it gets wrong, without the old images and without training again."""
    from dlmsvdd.detector import Detector

    with progress_bars() as progress:
        detector = Detector.load(folder).updated(
            data, progress=progress, **label_options(normal, all_normal, anomalous, skip)
        )
    record = detector.save(out).record
    for line in record.updates[-1].readings:
        say(line)
    say(record.updates[-1].summary)
    show_findings(record.findings)
    say(f"Saved the model in {out}.")

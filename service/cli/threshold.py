"""`dlmsvdd threshold`."""

from pathlib import Path
from typing import Annotated

import typer

from dlmsvdd.errors import ConfigError
from dlmsvdd.service.cli.display import remark, say
from dlmsvdd.service.cli.options import ModelFolder


def threshold(
    folder: ModelFolder,
    false_alarm_rate: Annotated[float | None, typer.Option(help="The share of good images to call anomalous.")] = None,
    review_rate: Annotated[
        float | None, typer.Option(help="The share to call anomalous or send to review; 0 for no review band.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to save the change.", show_default="in place")
    ] = None,
) -> None:
    """Show a model's threshold, or change its false-alarm rate or review band without training again."""
    from dlmsvdd.detector import Detector

    changing = false_alarm_rate is not None or review_rate is not None
    if out is not None and not changing:
        raise ConfigError("--out needs a change to save: give --false-alarm-rate or --review-rate")
    detector = Detector.load(folder, device="cpu")
    if changing:
        band = detector.config.review_rate if review_rate is None else review_rate or None
        detector = detector.with_rates(false_alarm_rate=false_alarm_rate, review_rate=band).save(out or folder)
    config, record = detector.config, detector.record
    say(f"Threshold {detector.threshold:.3f}, for a false-alarm rate of {100 * config.false_alarm_rate:g}%.")
    if config.review_rate is not None:
        say(f"A further {100 * (config.review_rate - config.false_alarm_rate):.3g}% of good images go to review.")
    if record.metrics["recall"] is not None:
        say(f"It catches {record.metrics['recall']:.0%} of the training defects, each held out of the fit.")
    for warning in record.warnings:
        remark(f"Warning: {warning}")

"""The figures that an evaluation gives."""

from pydantic import BaseModel

from dlmsvdd.data.samples import Skipped
from dlmsvdd.evaluation.pixels import AUPRO_LIMIT


class KindResult(BaseModel):
    count: int
    recall: float
    auroc: float | None
    named: float | None  # of those found: correctly, or as none of the model's kinds if it never learned this one


class Evaluation(BaseModel):
    """How a model did, in fractions. A figure is None where the data cannot give it, as AUROC with no defects."""

    auroc: float | None
    auroc_interval: tuple[float, float] | None
    average_precision: float | None
    pixel_auroc: float | None
    aupro: float | None = None  # the defaults let the JSON of earlier releases be read
    pixel_average_precision: float | None = None
    false_alarm_rate: float | None
    recall: float | None
    kind_accuracy: float | None
    variant_accuracy: float | None
    threshold: float
    counts: dict[str, int]
    kinds: dict[str, KindResult]
    readings: list[str]
    skipped: list[Skipped]
    unscored: list[Skipped]
    warnings: list[str]

    def figures(self) -> list[tuple[str, str]]:
        """The figures that the data gives, as names and text."""
        good, bad = self.counts["normal"], self.counts["anomalous"]
        interval = " (95% interval {:.3f} to {:.3f})".format(*self.auroc_interval) if self.auroc_interval else ""
        rows = [
            ("AUROC", self.auroc, "{:.3f}" + interval),
            ("Average precision", self.average_precision, "{:.3f}"),
            ("Pixel AUROC", self.pixel_auroc, "{:.3f}"),
            ("AUPRO", self.aupro, f"{{:.3f}} up to a false-positive rate of {AUPRO_LIMIT:.0%}"),
            ("Pixel AP", self.pixel_average_precision, "{:.3f}"),
            ("False alarms", self.false_alarm_rate, f"{{:.1%}} of {good} good images"),
            ("Recall", self.recall, f"{{:.1%}} of {bad} defects"),
            ("Kinds named", self.kind_accuracy, "{:.1%} of those found, as a mean over kinds"),
            ("Variants named", self.variant_accuracy, "{:.1%}, as a mean over variants"),
        ]
        return [(name, form.format(value)) for name, value, form in rows if value is not None]

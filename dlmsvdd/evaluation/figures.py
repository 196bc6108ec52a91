"""The figures that an evaluation gives."""

from pydantic import BaseModel

from dlmsvdd.data.samples import Skipped
from dlmsvdd.evaluation.acceptance import Check
from dlmsvdd.evaluation.pixels import AUPRO_LIMIT
from dlmsvdd.findings import Finding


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
    aupro: float | None
    pixel_average_precision: float | None
    false_alarm_rate: float | None
    false_alarm_interval: tuple[float, float] | None  # 95%, counting parts and not pictures
    recall: float | None
    recall_interval: tuple[float, float] | None
    checks: list[Check]  # one for each limit that was given
    kind_accuracy: float | None
    variant_accuracy: float | None
    threshold: float
    counts: dict[str, int]
    parts: dict[str, int]  # the separate physical parts that the images of `counts` show
    kinds: dict[str, KindResult]
    readings: list[str]
    skipped: list[Skipped]
    unscored: list[Skipped]
    findings: list[Finding]
    warnings: list[str]

    @property
    def passed(self) -> bool:
        """Whether the intervals show every limit to be kept."""
        return all(check.outcome == "passed" for check in self.checks)

    def figures(self) -> list[tuple[str, str]]:
        """The figures that the data gives, as names and text."""
        good = self._basis("normal", "good images", self.false_alarm_interval)
        bad = self._basis("anomalous", "defects", self.recall_interval)
        interval = " (95% interval {:.3f} to {:.3f})".format(*self.auroc_interval) if self.auroc_interval else ""
        rows = [
            ("AUROC", self.auroc, "{:.3f}" + interval),
            ("Average precision", self.average_precision, "{:.3f}"),
            ("Pixel AUROC", self.pixel_auroc, "{:.3f}"),
            ("AUPRO", self.aupro, f"{{:.3f}} up to a false-positive rate of {AUPRO_LIMIT:.0%}"),
            ("Pixel AP", self.pixel_average_precision, "{:.3f}"),
            ("False alarms", self.false_alarm_rate, f"{{:.1%}} of {good}"),
            ("Recall", self.recall, f"{{:.1%}} of {bad}"),
            ("Kinds named", self.kind_accuracy, "{:.1%} of those found, as a mean over kinds"),
            ("Variants named", self.variant_accuracy, "{:.1%}, as a mean over variants"),
        ]
        return [(name, form.format(value)) for name, value, form in rows if value is not None]

    def _basis(self, side: str, noun: str, interval: tuple[float, float] | None) -> str:
        """What a rate was measured on, and its interval."""
        count, parts = self.counts[side], self.parts[side]
        text = f"{count} {noun}" + f", which show {parts} part{'s' * (parts > 1)}" * (parts < count)
        return text + ("; 95% interval {:.1%} to {:.1%}".format(*interval) if interval else "")

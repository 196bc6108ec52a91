"""Filling in the report's page. The template escapes all text."""

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from dlmsvdd.errors import ConfigError
from dlmsvdd.evaluation.figures import Evaluation
from dlmsvdd.evaluation.outcomes import Outcome
from dlmsvdd.evaluation.report import charts
from dlmsvdd.images.viewing import as_jpeg, view
from dlmsvdd.model.model import Model
from dlmsvdd.model.overlay import draw_overlay

WORST = 8
THUMBNAIL = 480


@dataclass(frozen=True)
class Card:
    outcome: Outcome
    pictures: list[str]
    warnings: list[str]


def check_report_path(file: Path) -> None:
    existing = next(path for path in file.absolute().parents if path.exists())
    if file.is_dir() or not existing.is_dir() or not os.access(existing, os.W_OK):
        raise ConfigError(f"the report cannot be written to '{file}': give a file's name in a writable folder")


def write_report(file: Path, model: Model, evaluation: Evaluation, outcomes: Sequence[Outcome]) -> None:
    scores = np.array([outcome.score for outcome in outcomes])
    anomalous = np.array([outcome.sample.anomalous for outcome in outcomes])
    flagged = np.array([outcome.flagged for outcome in outcomes])  # each by its own variant's threshold
    drawn = {"Scores": charts.histogram(scores, anomalous, evaluation.threshold)}
    if evaluation.auroc is not None:
        drawn["ROC curve"] = charts.roc(scores, anomalous, flagged)
        drawn["Precision and recall"] = charts.precision_recall(scores, anomalous, flagged)
    rising = sorted(outcomes, key=lambda outcome: outcome.score)
    misses = [each for each in rising if each.sample.anomalous and not each.flagged]
    alarms = [each for each in reversed(rising) if not each.sample.anomalous and each.flagged]

    pages = Environment(
        loader=PackageLoader("dlmsvdd.evaluation.report", "."), autoescape=True, undefined=StrictUndefined
    )
    text = pages.get_template("report.html").render(
        evaluation=evaluation,
        config=model.decision.config,
        record=model.decision.record(),
        charts={name: _uri(png, "png") for name, png in drawn.items()},
        galleries=[
            ("Worst misses", "defects score at or under the threshold", len(misses), _cards(model, misses)),
            ("Worst false alarms", "good images score over the threshold", len(alarms), _cards(model, alarms)),
        ],
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8", errors="backslashreplace")


def _cards(model: Model, outcomes: Sequence[Outcome]) -> list[Card]:
    cards = []
    for outcome in outcomes[:WORST]:
        (result,) = model.score([(outcome.sample.name, outcome.sample.source)], heatmaps=True, why=0)
        picture, _ = view(outcome.sample.source, THUMBNAIL, model.extractor.preprocessing.intensity)
        pictures = [picture, draw_overlay(picture.copy(), result)] if model.has_anomaly_map else [picture]
        cards.append(Card(outcome, [_uri(as_jpeg(each), "jpeg") for each in pictures], result.warnings or []))
    return cards


def _uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"

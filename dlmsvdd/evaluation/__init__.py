"""Judging a model: figures on labelled images, the report, drift and the review queue."""

from dlmsvdd.evaluation.figures import Evaluation, KindResult

__all__ = ["Evaluation", "KindResult"]

"""Judging a model: figures on labelled images, the report, drift and the review queue."""

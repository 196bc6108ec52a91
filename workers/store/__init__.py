"""Datasets, jobs and the model registry. Records are in SQL, and files are in a blob store under their SHA-256."""

from dlmsvdd.workers.store.store import Store

__all__ = ["Store"]

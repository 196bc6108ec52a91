"""The typed client of the HTTP API. Importing it does not import torch."""

from dlmsvdd.client.client import Client

__all__ = ["Client"]

"""The good training images nearest to a scored one."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal, Self

import torch
from torch import Tensor

from dlmsvdd.results import Neighbour

MAX_EXAMPLES = 4096
SAME_PICTURE = 1e-4  # as a distance between embeddings
Role = Literal["good", "defect", "calibration"]
CPU = torch.device("cpu")
_ONE_SEARCH = threading.Lock()  # FAISS's GPU resources serve one thread at a time


@dataclass(frozen=True)
class NeighbourIndex:
    """The good training images' names and whole-image embeddings, and those of the other images that the model used."""

    names: list[str]
    embeddings: Tensor  # (images, width), on the CPU
    defects: Tensor | None = None  # likewise, of the known defects. Format 1 did not keep them
    calibrating: Tensor | None = None  # of the fresh good images that the threshold was last set on

    def role(self, embedding: Tensor) -> Role | None:
        """What the model used this very picture for, if anything."""
        query = embedding.float().cpu().reshape(1, -1)
        known: dict[Role, Tensor | None] = {
            "good": self.embeddings,
            "defect": self.defects,
            "calibration": self.calibrating,
        }
        for role, points in known.items():
            if points is not None and torch.linalg.vector_norm(points - query, dim=1).min() < SAME_PICTURE:
                return role
        return None

    def with_image(self, name: str, embedding: Tensor, anomalous: bool) -> Self:
        row = embedding.float().cpu().reshape(1, -1)
        if anomalous:
            return replace(self, defects=row if self.defects is None else torch.cat([self.defects, row]))
        return replace(self, names=[*self.names, name], embeddings=torch.cat([self.embeddings, row]))

    def nearest(self, embedding: Tensor, count: int) -> list[Neighbour]:
        search = search_faiss if find_spec("faiss") else search_torch
        query = embedding.float().cpu().reshape(1, -1)
        found = search(self.embeddings, query, min(count, len(self.names)), embedding.device)
        distances = torch.linalg.vector_norm(self.embeddings[found] - query, dim=1).tolist()
        return [Neighbour(file=self.names[i], distance=d) for i, d in zip(found, distances, strict=True)]


def stacked(embeddings: Sequence[Tensor]) -> Tensor | None:
    """The first MAX_EXAMPLES, as an index holds them."""
    return torch.stack([each.flatten().float().cpu() for each in embeddings[:MAX_EXAMPLES]]) if embeddings else None


def search_torch(points: Tensor, query: Tensor, count: int, device: torch.device = CPU) -> list[int]:
    return (points.to(device) - query.to(device)).square().sum(1).topk(count, largest=False).indices.tolist()


def search_faiss(points: Tensor, query: Tensor, count: int, device: torch.device = CPU) -> list[int]:
    import faiss  # only on use: on macOS its OpenMP clashes with torch's

    if device.type == "cuda" and faiss.get_num_gpus():
        with _ONE_SEARCH:
            found = faiss.knn_gpu(_gpu_resources(), query.numpy(), points.numpy(), count, device=device.index or 0)
        return list(found[1][0].tolist())
    return list(faiss.knn(query.numpy(), points.numpy(), count)[1][0].tolist())


@cache
def _gpu_resources() -> Any:
    import faiss

    resources = faiss.StandardGpuResources()
    resources.noTempMemory()  # or it would reserve over a gigabyte
    return resources

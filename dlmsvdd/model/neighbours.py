"""The good training images nearest to a scored one."""

from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor

from dlmsvdd.results import Neighbour

MOST_EXAMPLES = 4096


@dataclass(frozen=True)
class Examples:
    names: list[str]
    embeddings: Tensor  # (images, width), on the CPU

    def nearest(self, embedding: Tensor, count: int) -> list[Neighbour]:
        search = search_faiss if find_spec("faiss") else search_torch
        query = embedding.float().cpu().reshape(1, -1)
        found = search(self.embeddings, query, min(count, len(self.names)))
        distances = torch.linalg.vector_norm(self.embeddings[found] - query, dim=1).tolist()
        return [Neighbour(file=self.names[i], distance=d) for i, d in zip(found, distances, strict=True)]


def search_torch(points: Tensor, query: Tensor, count: int) -> list[int]:
    return (points - query).square().sum(1).topk(count, largest=False).indices.tolist()


def search_faiss(points: Tensor, query: Tensor, count: int) -> list[int]:
    import faiss  # only on use: on macOS its OpenMP clashes with torch's

    return list(faiss.knn(query.numpy(), points.numpy(), count)[1][0].tolist())

"""How a model's networks are stored, and opening them as graphs. `torch_networks` does what takes torch."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from dlmsvdd.arrays import Array
from dlmsvdd.arrays.named import Tensors, flatten, group
from dlmsvdd.errors import ConfigError
from dlmsvdd.features.branches import Branch, FeatureSource
from dlmsvdd.features.graph_backbone import GraphBackbone
from dlmsvdd.features.views import View
from dlmsvdd.model.io.manifest import Manifest
from dlmsvdd.runtimes.graph import Graph

FROZEN = "backbone"  # the name of the frozen network's tensors. A tail's are named after its head or classifier
PROBE_TOLERANCE = 0.01  # of the probe's largest value. Devices differ by a hundredth of that
INT8_TOLERANCE = 0.03  # one value that rounds the other way changes the rounding of many after it


class StoredNetworks(NamedTuple):
    tensors: Tensors
    probe: list[float] | None  # both as in the manifest
    graph_probe: list[float] | None


class Networks(Protocol):
    """A saved model's networks, opened in one way."""

    @property
    def backbone(self) -> FeatureSource: ...

    def tail(self, name: str, view: View, start: int) -> Any: ...

    def placed(self, array: np.ndarray) -> Array:
        """An array as the backbone's features are held."""

    def check(self, branches: Sequence[Branch]) -> None:
        """Raise ConfigError unless they compute here what they did in training."""


class GraphNetworks:
    def __init__(self, manifest: Manifest, tensors: Tensors) -> None:
        self._tensors, self._probe = tensors, manifest.graph_probe
        precision = "int8" if manifest.scoring_path == "onnxruntime-int8" else "float32"
        frozen = self._graph(FROZEN, 0)
        self.backbone = GraphBackbone(frozen, manifest.backbone, manifest.taps, precision, manifest.probe)

    def tail(self, name: str, view: View, start: int) -> Graph:
        return self._graph(name, start)

    def placed(self, array: np.ndarray) -> np.ndarray:
        return array

    def check(self, branches: Sequence[Branch]) -> None:
        int8 = self.backbone.precision == "int8"
        try:
            found = self.backbone.probe(branches)
        except Exception as error:  # the runtime has kinds of its own
            raise ConfigError(f"ONNX Runtime cannot run its networks: {error}") from error
        if not agree(found, self._probe or [], INT8_TOLERANCE if int8 else PROBE_TOLERANCE):
            advice = "train it on this CPU, or with precision float32" if int8 else "try another release of it"
            raise ConfigError(
                f"this CPU computes other features with ONNX Runtime than the model was calibrated on; {advice}"
            )

    def _graph(self, name: str, start: int) -> Graph:
        plans = group(self._tensors, f"graphs.{name}").items()
        by_levels = {frozenset(map(int, levels.split("_"))): plan.tobytes() for levels, plan in plans}
        return Graph(start, by_levels, group(self._tensors, name))


def stored_graphs(backbone: GraphBackbone, tails: dict[str, Graph], branches: Sequence[Branch]) -> StoredNetworks:
    groups: dict[str, Any] = {}
    for name, graph in ({FROZEN: backbone.graph} | tails).items():
        groups[name] = graph.weights
        groups[f"graphs.{name}"] = {
            "_".join(map(str, sorted(levels))): np.frombuffer(plan, np.uint8) for levels, plan in graph.plans.items()
        }
    return StoredNetworks(flatten(groups), backbone.torch_probe, backbone.probe(branches))


def agree(found: Sequence[float], expected: Sequence[float], tolerance: float) -> bool:
    return bool(np.allclose(found, expected, 0, tolerance * np.abs(expected).max()))

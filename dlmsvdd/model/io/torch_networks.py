"""A model's networks in torch: storing and opening their weights, and turning them into graphs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from textwrap import shorten
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.arrays import Array, converted, to_numpy
from dlmsvdd.arrays.named import Tensors, flatten, group
from dlmsvdd.errors import ConfigError, ModelError
from dlmsvdd.features.backbone import Backbone
from dlmsvdd.features.branches import WHOLE_IMAGE, Branch, FeatureSource
from dlmsvdd.features.families import family_of
from dlmsvdd.features.graph_backbone import GraphBackbone
from dlmsvdd.features.graphs import float_graph
from dlmsvdd.features.loading import build_network, probe_output
from dlmsvdd.features.network import Network
from dlmsvdd.features.views import View
from dlmsvdd.model.io.manifest import Manifest
from dlmsvdd.model.io.networks import FROZEN, PROBE_TOLERANCE, StoredNetworks, agree
from dlmsvdd.model.model import Model
from dlmsvdd.runtimes import uses_graphs
from dlmsvdd.runtimes.devices import resolve_device
from dlmsvdd.runtimes.graph import Graph
from dlmsvdd.runtimes.plans import pruned

log = logging.getLogger(__name__)

AGREEMENT = 1e-3  # of an entry of a feature vector, whose length is 1


class TorchNetworks:
    def __init__(self, manifest: Manifest, tensors: Tensors, device: str) -> None:
        self._tensors, self._probe = tensors, manifest.probe
        with torch.device("cpu"):
            network = self._filled(build_network(manifest.backbone), FROZEN, manifest)
        precision: Any = manifest.scoring_path.removeprefix("torch-")
        self.backbone = Backbone(network, manifest.backbone, manifest.taps, resolve_device(device), precision)
        self._manifest = manifest

    def tail(self, name: str, view: View, start: int) -> Network:
        last = view.levels(self.backbone.taps)[-1]
        with torch.device("cpu"):
            tail = self._filled(self.backbone.network.tail(last, last - start), name, self._manifest)
        return tail.requires_grad_(False).to(self.backbone.device).to(memory_format=torch.channels_last)

    def placed(self, array: np.ndarray) -> Tensor:
        # A copy is aligned as a new tensor is, and so takes the same arithmetic.
        return torch.from_numpy(array).to(self.backbone.device, copy=True)

    def check(self, branches: Sequence[Branch]) -> None:
        if self._probe and not agree(probe_output(self.backbone), self._probe, PROBE_TOLERANCE):
            library = self.backbone.spec.library
            raise ConfigError(f"this release of {library} computes other features than it was trained on")

    def _filled(self, network: Network, name: str, manifest: Manifest) -> Network:
        weights = {key: torch.from_numpy(each) for key, each in group(self._tensors, name).items()}
        family_of(manifest.backbone).load_weights(network, weights)
        return network


def stored_weights(backbone: Backbone, tails: dict[str, Network]) -> StoredNetworks:
    dump = family_of(backbone.spec).dump_weights
    tensors = flatten({name: dump(network) for name, network in ({FROZEN: backbone.network} | tails).items()})
    return StoredNetworks(tensors, probe_output(backbone), None)


def as_graphs(model: Model, *, strict: bool = False) -> Model:
    """The same model on ONNX Runtime and NumPy. One that cannot be comes back as it is, or with `strict` raises."""
    backbone = model.extractor.backbone
    if not isinstance(backbone, Backbone) or not (strict or uses_graphs() or backbone.precision == "int8"):
        return model
    if backbone.precision == "bfloat16":
        if strict:
            raise ModelError("this model was calibrated in bfloat16, which only torch computes; train it again")
        return model

    @cache
    def graph_of(branch: Branch) -> Graph:
        tail, spec, taps = branch.tail, backbone.spec, backbone.taps
        graph = tail if isinstance(tail, Graph) else float_graph(tail, backbone.network, spec, taps)
        return pruned(graph, [branch.view.levels(taps)])

    needed = frozenset(level for branch in model.branches for level in branch.frozen_levels(backbone.taps))
    try:
        frozen = backbone.graph([needed, needed | WHOLE_IMAGE.frozen_levels(backbone.taps)])
        probe = None if backbone.precision == "int8" else probe_output(backbone)
        graphs = GraphBackbone(frozen, backbone.spec, backbone.taps, backbone.precision, probe)
        served = with_networks(model, graphs, graph_of, to_numpy)
        if backbone.precision != "int8":
            _check_at_usual_size(model, served)
        return served
    except Exception as error:  # the exporter and the runtime raise many kinds
        cause = shorten(str(error.__cause__ or error), 300)
        if strict or backbone.precision == "int8":
            raise ModelError(f"this model's networks cannot be turned into ONNX graphs: {cause}") from error
        log.warning("This model needs torch to score, because its networks cannot be traced: %s", cause)
        return model


def _check_at_usual_size(model: Model, served: Model) -> None:
    """A trace was checked at one size, and a network's code may take another path at the size that it will see."""
    steps, usual = model.extractor.preprocessing, model.decision.usual.high
    size = steps.input_size(model.decision.inspected(usual))
    pixels = np.random.default_rng(0).standard_normal((1, 3, *size), np.float32)
    expected = model.extractor.backbone.changed(runtime="torch").features(pixels, model.branches)
    found = served.extractor.backbone.features(pixels, served.branches)
    for ours, theirs in zip(model.branches, served.branches, strict=True):
        np.testing.assert_allclose(found[theirs], to_numpy(expected[ours]), 0, AGREEMENT)


def with_networks(
    model: Model, backbone: FeatureSource, tail_of: Callable[[Branch], Any], place: Callable[[Array], Array]
) -> Model:
    """Swap a model's backbone and tails, and `place` the arrays that meet their features."""

    def moved(branch: Branch) -> Branch:
        return branch if branch.tail is None else Branch(branch.view, tail_of(branch))

    heads = [replace(h, branch=moved(h.branch), function=converted(h.function, place)) for h in model.scoring.heads]
    return replace(
        model,
        extractor=replace(model.extractor, backbone=backbone),
        scoring=replace(model.scoring, heads=heads),
        classifiers={name: replace(c, branches=[*map(moved, c.branches)]) for name, c in model.classifiers.items()},
    )

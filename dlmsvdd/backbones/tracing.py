"""Tracing a torch network as a graph.

A trace takes seconds, but holds for any weights. So each machine traces an architecture once, and keeps the result.
"""

import copy
import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from dlmsvdd.arrays import to_numpy
from dlmsvdd.backbones.caches import DiskCache, MemoryCache, TensorCache
from dlmsvdd.backbones.exporter import export_graph
from dlmsvdd.backbones.graph import Graph, level_name
from dlmsvdd.backbones.plans import with_weights
from dlmsvdd.errors import ConfigError

TRACE_VERSION = 1  # raise it with any change to what is traced, so that kept traces are not used
CACHE_MB = 256
AGREEMENT = 1e-4  # the largest error allowed, as a share of an output's largest value
_IN_MEMORY = MemoryCache(CACHE_MB)


@torch.no_grad()
def trace(
    network: Any, kind: str, inputs: tuple[Tensor, Tensor], free: Mapping[int, int], stored: Mapping[str, np.ndarray]
) -> Graph:
    """The graph of all the levels of a network, which is on the CPU. Raises if it does not compute what torch does.

    `kind` is equal for networks of one architecture. It is traced on the first of the `inputs` and checked on the
    second, whose `free` axes are as `export_graph` takes them. `stored` has the weights as a saved model holds them.
    """
    state, start = network.state_dict(), network.start
    values = {f"weight_{number}": to_numpy(each) for number, each in enumerate(state.values())}

    def traced() -> onnx.ModelProto:
        own = copy.deepcopy(network)  # a functional call swaps the weights while it runs
        expected = {level: each for level, each in own({start: inputs[1]}).items() if level > start}

        def levels(source: Tensor, *weights: Tensor) -> list[Tensor]:
            found = torch.func.functional_call(own, dict(zip(state, weights, strict=True)), ({start: source},))
            return [found[level] for level in expected]

        examples = {level_name(start): inputs[0]} | {name: torch.from_numpy(each) for name, each in values.items()}
        model = export_graph(levels, examples, [*map(level_name, expected)], {level_name(start): free})
        graph = with_weights(copy.deepcopy(model), start, values, stored)
        check_agreement(graph({start: to_numpy(inputs[1])}, expected), expected)
        return model

    facts = kind, start, free, [(name, *each.shape) for name, each in state.items()]
    return with_weights(kept_model(facts, traced), start, values, stored)


def kept_model(facts: object, make: Callable[[], onnx.ModelProto]) -> onnx.ModelProto:
    """What `make` gives, or what it gave on this machine for the same `facts`."""
    traces, key = _traces(), hashlib.sha256(repr((TRACE_VERSION, torch.__version__, facts)).encode()).hexdigest()
    if (kept := traces.get(key)) is not None:
        return onnx.load_from_string(kept.numpy().tobytes())
    model = make()
    traces.put(key, torch.frombuffer(bytearray(model.SerializeToString()), dtype=torch.uint8))
    return model


def check_agreement(found: Mapping[int, Any], expected: Mapping[int, Tensor]) -> None:
    for level, values in ((level, to_numpy(each)) for level, each in expected.items()):
        np.testing.assert_allclose(to_numpy(found[level]), values, 0, AGREEMENT * np.abs(values).max())


def _traces() -> TensorCache:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "dlmsvdd", "graphs")
    try:
        return DiskCache(folder.expanduser(), CACHE_MB)
    except (ConfigError, RuntimeError):  # a home that is read-only or missing only costs time
        return _IN_MEMORY

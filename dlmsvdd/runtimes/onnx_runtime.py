"""The frozen network on ONNX Runtime, which is faster than eager torch on a CPU.

The graph is traced from the weights when first needed, so a saved model holds none and suits any machine.
"""

import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from dlmsvdd.errors import ConfigError
from dlmsvdd.features.cache import Output, Outputs
from dlmsvdd.runtimes.onnx_graphs import open_session, trace

log = logging.getLogger(__name__)

Eager = Callable[[Tensor, Collection[Output]], Outputs]

MAX_GRAPHS = 8
AGREEMENT = 1e-4  # of an output's largest value
RUN_PIXELS = 256**2  # a larger batch gains nothing, and its activations fall out of the cache


class Graph:
    def __init__(self, eager: Eager, wanted: Collection[Output], stride: int) -> None:
        self.names, self._sessions = sorted(wanted, key=str), dict[int, Any]()
        noise = torch.Generator("cpu").manual_seed(0)
        example, other = (
            torch.randn(count, 3, rows * stride, columns * stride, generator=noise, device="cpu")
            for count, rows, columns in ((1, 4, 6), (2, 5, 3))
        )
        axes = {"pixels": {0: "batch", 2: "height", 3: "width"}}
        axes |= {f"out_{name}": {axis: f"{name}_{axis}" for axis in range(4)} for name in self.names}
        self._graph = trace(lambda pixels: list(eager(pixels, self.names).values()), example, axes)
        found = self(other)
        for name, expected in eager(other, wanted).items():
            torch.testing.assert_close(found[name], expected, rtol=0, atol=AGREEMENT * float(expected.abs().max()))

    def __call__(self, pixels: Tensor) -> Outputs:
        if (threads := torch.get_num_threads()) not in self._sessions:
            self._sessions.setdefault(threads, open_session(self._graph, threads))
        parts = pixels.split(max(1, RUN_PIXELS // (pixels.shape[2] * pixels.shape[3])))
        runs = [self._sessions[threads].run(None, {"pixels": part.contiguous().numpy()}) for part in parts]
        # Copies, since the runtime's own buffers would pin its arena for as long as training keeps them.
        return {name: torch.cat([torch.from_numpy(run[i]) for run in runs]) for i, name in enumerate(self.names)}


_GRAPHS: OrderedDict[tuple[int, str, frozenset[Output]], Graph | None] = OrderedDict()
_BUILDING = threading.Lock()


def graph_for(identity: str, eager: Eager, wanted: Collection[Output], stride: int) -> Graph | None:
    """One for all models with the same frozen weights. None if the network cannot be traced faithfully."""
    key = os.getpid(), identity, frozenset(wanted)
    try:
        _GRAPHS.move_to_end(key)
        return _GRAPHS[key]
    except KeyError:
        pass
    with _BUILDING:
        if key not in _GRAPHS:
            try:
                _GRAPHS[key] = Graph(eager, wanted, stride)
            except Exception as error:  # the exporter and the runtime raise many kinds, and torch can always do it
                log.info("this backbone runs on torch, and not on ONNX Runtime: %.300s", error)
                _GRAPHS[key] = None
            if len(_GRAPHS) > MAX_GRAPHS:
                _GRAPHS.popitem(last=False)
        return _GRAPHS[key]


def runtime_allowed() -> bool:
    if (name := os.environ.get("DLMSVDD_RUNTIME") or "auto") not in ("auto", "torch"):
        raise ConfigError(f"DLMSVDD_RUNTIME must be auto or torch, and is {name!r}")
    return name == "auto"

"""ONNX Runtime, which runs a CNN about twice as fast as torch does on a CPU.

Exporting a graph takes seconds, so each machine keeps the graphs that it has made. A saved model holds none.
"""

import hashlib
import os
from collections.abc import Collection
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dlmsvdd.errors import ConfigError
from dlmsvdd.runtimes.caches import DiskCache, MemoryCache, TensorCache
from dlmsvdd.runtimes.onnx_graphs import export_graph, open_session
from dlmsvdd.runtimes.protocol import Outputs, Program, Runner

CACHE_MB = 1024
RUN_PIXELS = 256**2  # a larger batch gains nothing, and its activations fall out of the CPU's cache


class OnnxRuntime:
    def suits(self, program: Program) -> bool:
        return program.portable

    def compile(self, program: Program, wanted: Collection[Any]) -> Runner:
        import onnx.utils

        whole, outputs = onnx.load_from_string(_graph(program)), list(wanted)
        pruned = onnx.utils.Extractor(whole).extract_model(["pixels"], [f"out_{output}" for output in outputs])
        session_for = cache(partial(open_session, pruned.SerializeToString()))

        def run(pixels: Tensor) -> Outputs:
            session = session_for(torch.get_num_threads())
            parts = pixels.split(max(1, RUN_PIXELS // (pixels.shape[2] * pixels.shape[3])))
            runs = [session.run(None, {"pixels": part.contiguous().numpy()}) for part in parts]
            # Copies, since the runtime's own buffers would pin its arena for as long as training keeps them.
            return {output: torch.cat([torch.from_numpy(each[i]) for each in runs]) for i, output in enumerate(outputs)}

        return run


def _graph(program: Program) -> bytes:
    """The graph of all the program's outputs, so that one export serves training and every kind of scoring."""
    names, graphs = [f"out_{output}" for output in program.outputs], _graph_cache()
    key = hashlib.sha256(f"{program.identity()} {names} {torch.__version__}".encode()).hexdigest()
    if (kept := graphs.get(key)) is not None:
        return kept.numpy().tobytes()
    example = torch.zeros(2, 3, 4 * program.stride, 6 * program.stride, device="cpu")
    graph = export_graph(
        lambda pixels: list(program.run(pixels, program.outputs).values()),
        {"pixels": example},
        names,
        {0: 1, 2: program.stride, 3: program.stride},
    ).SerializeToString()
    graphs.put(key, torch.frombuffer(bytearray(graph), dtype=torch.uint8))
    return bytes(graph)


def _graph_cache() -> TensorCache:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "dlmsvdd", "graphs")
    try:
        return DiskCache(folder.expanduser(), CACHE_MB)
    except (ConfigError, RuntimeError):  # a home that is read-only or missing only costs time
        return MemoryCache(0)

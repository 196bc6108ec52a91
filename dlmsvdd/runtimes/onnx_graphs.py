"""Exporting torch code as an ONNX graph, and opening one to run."""

import logging
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 18  # the first whose Resize antialiases
_EXPORTING = threading.Lock()  # the exporter keeps global state
logging.getLogger("onnx_ir.passes.common.initializer_deduplication").setLevel(logging.ERROR)  # of a constant output


class _Function(nn.Module):
    """The exporter takes only modules. It swaps a module's own weights while it works, and leaves a closure's alone."""

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs))


def export_graph(
    function: Callable[..., Sequence[Tensor]],
    examples: Mapping[str, Tensor],
    outputs: Sequence[str],
    free: Mapping[int, int],
) -> "ModelProto":
    """Trace `function` on the named example inputs. Each axis in `free` may then be any multiple of its number.

    That holds for the inputs that have all those axes. A trace follows one path through the code, so check the graph
    on another input.
    """
    axes = {
        axis: torch.export.Dim(f"n{axis}", min=3) * step if step > 1 else torch.export.Dim.AUTO
        for axis, step in free.items()
    }
    with _EXPORTING, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            _Function(function).eval(),
            (list(examples.values()),),
            input_names=list(examples),
            output_names=outputs,
            dynamic_shapes=([axes if each.ndim > max(axes, default=0) else {} for each in examples.values()],),
            opset_version=OPSET,
            verbose=False,
        )
    graph: ModelProto = program.model_proto
    for node in graph.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    return graph


def open_session(graph: bytes, threads: int) -> Any:
    """Open a serialised graph on ONNX Runtime's CPU provider."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to its makers
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.enable_mem_pattern = False  # it would keep a plan for every size of image
    options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores between runs
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

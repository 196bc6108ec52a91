"""Exporting torch code as an ONNX graph."""

import logging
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
    free: Mapping[str, Mapping[int, int]],
) -> "ModelProto":
    """Trace `function` on the named example inputs. An axis that `free` has may be any multiple of its number.

    A trace follows one path through the code, so check the graph on another input.
    """

    def size(name: str, axis: int, step: int) -> Any:
        return torch.export.Dim(f"{name}_{axis}", min=3) * step if step > 1 else torch.export.Dim.AUTO

    shapes = [{axis: size(name, axis, step) for axis, step in free.get(name, {}).items()} for name in examples]
    with _EXPORTING, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            _Function(function).eval(),
            (list(examples.values()),),
            input_names=list(examples),
            output_names=outputs,
            dynamic_shapes=(shapes,),
            opset_version=OPSET,
            verbose=False,
        )
    graph: ModelProto = program.model_proto
    for node in graph.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    return graph

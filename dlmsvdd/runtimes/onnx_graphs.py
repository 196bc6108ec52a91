"""Tracing torch code into an ONNX graph, and running one."""

import io
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

OPSET = 18  # the first whose Resize antialiases
_TRACING = threading.Lock()  # the exporter keeps global state


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Sequence[Tensor]]) -> None:
        super().__init__()
        self.function = function

    def forward(self, value: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(value))


def trace(function: Callable[[Tensor], Sequence[Tensor]], example: Tensor, axes: Mapping[str, dict[int, str]]) -> bytes:
    """`axes` names the input and then each output, with their axes of any length. Weights become constants.

    A trace follows one path through the code, so check it on another input.
    """
    (given, *outputs), buffer = axes, io.BytesIO()
    with _TRACING, torch.no_grad(), torch.device("cpu"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The tracing exporter takes a third of a second, where the default one takes many seconds.
        torch.onnx.export(
            _Function(function).eval(),
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=[given],
            output_names=outputs,
            dynamic_axes={name: each for name, each in axes.items() if each},
            opset_version=OPSET,
            dynamo=False,
        )
    return buffer.getvalue()


def open_session(graph: bytes, threads: int) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to its makers
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.enable_mem_pattern = False  # it would keep a plan for every size of image
    options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores between runs
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

"""What executes the frozen network, on which device, and with how many threads.

To add a runtime, implement `Runtime` in a file of its own and name it here. `auto` takes the first that suits.
"""

import os

from dlmsvdd.errors import ConfigError
from dlmsvdd.runtimes.eager import EagerTorch
from dlmsvdd.runtimes.onnx_runtime import OnnxRuntime
from dlmsvdd.runtimes.protocol import Runtime

RUNTIMES: dict[str, Runtime] = {
    "onnxruntime": OnnxRuntime(),
    "torch": EagerTorch(),
}


def requested_runtime() -> str:
    """The value of DLMSVDD_RUNTIME: `auto`, or a name in RUNTIMES."""
    if (name := os.environ.get("DLMSVDD_RUNTIME") or "auto") not in ("auto", *RUNTIMES):
        raise ConfigError(f"DLMSVDD_RUNTIME must be auto or {' or '.join(sorted(RUNTIMES)[::-1])}, and is {name!r}")
    return name


def uses_graphs() -> bool:
    """Whether models are saved with graphs, and score with them on a CPU."""
    return requested_runtime() in ("auto", "onnxruntime")

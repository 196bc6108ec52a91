"""What executes the frozen network, on which device, and with how many threads.

To add a runtime, implement `Runtime` in a file of its own and name it here. `auto` takes the first that suits.
"""

from dlmsvdd.runtimes.eager import EagerTorch
from dlmsvdd.runtimes.onnx_runtime import OnnxRuntime
from dlmsvdd.runtimes.protocol import Runtime

RUNTIMES: dict[str, Runtime] = {
    "onnxruntime": OnnxRuntime(),
    "torch": EagerTorch(),
}

"""ONNX Runtime, which runs a CNN faster than torch does on a CPU."""

from collections.abc import Collection

from dlmsvdd.arrays import Array, namespace, to_numpy
from dlmsvdd.runtimes.protocol import Program, Runner


class OnnxRuntime:
    def suits(self, program: Program) -> bool:
        return program.portable

    def compile(self, program: Program, wanted: Collection[int]) -> Runner:
        graph = program.graph([wanted])

        def run(pixels: Array) -> dict[int, Array]:
            found = graph({0: to_numpy(pixels)}, wanted)
            return {level: namespace(pixels).from_numpy(found[level]) for level in wanted}

        return run

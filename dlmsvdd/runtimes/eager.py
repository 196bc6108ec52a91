"""Plain torch, which runs every network on every device."""

from collections.abc import Collection

from dlmsvdd.runtimes.protocol import Program, Runner


class EagerTorch:
    def suits(self, program: Program) -> bool:
        return True

    def compile(self, program: Program, wanted: Collection[int]) -> Runner:
        return lambda pixels: program.run(pixels, wanted)

"""What a runtime is given, and what it must do with it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Protocol

from dlmsvdd.arrays import Array
from dlmsvdd.runtimes.graph import Graph

Runner = Callable[[Array], dict[int, Array]]  # from a tensor of (batch, 3, height, width) pixels to tensors of levels


@dataclass(frozen=True)
class Program:
    """A frozen network, as torch code and as a graph."""

    run: Callable[[Array, Collection[int]], dict[int, Array]]  # computes the levels that it is asked for, and no more
    graph: Callable[[Iterable[Collection[int]]], Graph]  # with a plan for each of these sets of levels
    identity: Callable[[], str]  # a digest that is equal for programs that compute the same
    stride: int  # the sides of its input are multiples of this
    portable: bool  # whether it is a CNN on the CPU, and not in bfloat16


class Runtime(Protocol):
    def suits(self, program: Program) -> bool:
        """Whether this runtime should be tried on the program."""

    def compile(self, program: Program, wanted: Collection[int]) -> Runner:
        """Return a thread-safe function that computes the `wanted` levels. It is checked against torch before use."""

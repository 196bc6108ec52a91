"""What a runtime is given, and what it must do with it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

Outputs = dict[Any, Tensor]
Runner = Callable[[Tensor], Outputs]  # from (batch, 3, height, width) pixels


@dataclass(frozen=True)
class Program:
    """A frozen network as torch code, which a runtime executes as it is or traces."""

    run: Callable[[Tensor, Collection[Any]], Outputs]  # computes the outputs that it is asked for, and no more
    outputs: tuple[Any, ...]  # all that it can be asked for
    identity: Callable[[], str]  # a digest that is equal for programs that compute the same
    stride: int  # the sides of its input are multiples of this
    portable: bool  # whether it is a float32 CNN on the CPU, whose trace holds for every input size


class Runtime(Protocol):
    def suits(self, program: Program) -> bool:
        """Whether this runtime should be tried on the program."""

    def compile(self, program: Program, wanted: Collection[Any]) -> Runner:
        """Return a thread-safe function that computes the `wanted` outputs. It is checked against torch before use."""

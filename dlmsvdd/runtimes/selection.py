"""Choosing a runtime for a network, and checking that it computes what torch does."""

import logging
import os
import threading
from collections.abc import Collection
from textwrap import shorten

import torch
from cachetools import LRUCache, cached

from dlmsvdd.runtimes import RUNTIMES
from dlmsvdd.runtimes.protocol import Program, Runner
from dlmsvdd.runtimes.tracing import check_agreement

log = logging.getLogger(__name__)


def runner_for(program: Program, wanted: Collection[int], name: str) -> Runner:
    """Return a function that computes the `wanted` levels on the named runtime, or on torch if that one cannot.

    The name `int8` is for a quantised graph, which only ONNX Runtime executes, and which torch cannot check.
    """
    if name == "auto":
        name = next(name for name, runtime in RUNTIMES.items() if runtime.suits(program))
    return (name != "torch" and _checked(program, wanted, name)) or RUNTIMES["torch"].compile(program, wanted)


@cached(  # models with the same frozen weights share a runner; a forked process needs its own
    LRUCache(8),
    key=lambda program, wanted, name: (os.getpid(), program.identity(), frozenset(wanted), name),
    condition=threading.Condition(),
)
def _checked(program: Program, wanted: Collection[int], name: str) -> Runner | None:
    if name == "int8":
        return RUNTIMES["onnxruntime"].compile(program, wanted)
    noise = torch.Generator("cpu").manual_seed(0)
    probe = torch.randn(3, 3, 5 * program.stride, 3 * program.stride, generator=noise, device="cpu")
    try:
        if not RUNTIMES[name].suits(program):
            raise ValueError("it does not suit this kind of network, device or precision")
        runner = RUNTIMES[name].compile(program, wanted)
        check_agreement(runner(probe), program.run(probe, wanted))
    except Exception as error:  # exporters and runtimes raise many kinds, and torch can always do the work
        log.warning(
            "The backbone runs on torch, because %s failed: %s", name, shorten(str(error.__cause__ or error), 300)
        )
        return None
    return runner

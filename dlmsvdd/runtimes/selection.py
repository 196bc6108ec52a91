"""Choosing a runtime for a network, and checking that it computes what torch does."""

import logging
import os
import threading
from collections.abc import Collection
from textwrap import shorten
from typing import Any

import torch
from cachetools import LRUCache, cached

from dlmsvdd.errors import ConfigError
from dlmsvdd.runtimes import RUNTIMES
from dlmsvdd.runtimes.protocol import Program, Runner

log = logging.getLogger(__name__)

AGREEMENT = 1e-4  # the largest error allowed, as a share of an output's largest value


def requested_runtime() -> str:
    """The value of DLMSVDD_RUNTIME: `auto`, or a name in RUNTIMES."""
    if (name := os.environ.get("DLMSVDD_RUNTIME") or "auto") not in ("auto", *RUNTIMES):
        raise ConfigError(f"DLMSVDD_RUNTIME must be auto or {' or '.join(sorted(RUNTIMES)[::-1])}, and is {name!r}")
    return name


def runner_for(program: Program, wanted: Collection[Any], name: str) -> Runner:
    """Return a function that computes the `wanted` outputs on the named runtime, or on torch if that one cannot."""
    if name == "auto":
        name = next(name for name, runtime in RUNTIMES.items() if runtime.suits(program))
    return (name != "torch" and _checked(program, wanted, name)) or RUNTIMES["torch"].compile(program, wanted)


@cached(  # models with the same frozen weights share a runner; a forked process needs its own
    LRUCache(8),
    key=lambda program, wanted, name: (os.getpid(), program.identity(), frozenset(wanted), name),
    condition=threading.Condition(),
)
def _checked(program: Program, wanted: Collection[Any], name: str) -> Runner | None:
    noise = torch.Generator("cpu").manual_seed(0)
    probe = torch.randn(3, 3, 5 * program.stride, 3 * program.stride, generator=noise, device="cpu")
    try:
        if not RUNTIMES[name].suits(program):
            raise ValueError("it does not suit this kind of network, device or precision")
        found = (runner := RUNTIMES[name].compile(program, wanted))(probe)
        for output, expected in program.run(probe, wanted).items():
            torch.testing.assert_close(found[output], expected, rtol=0, atol=AGREEMENT * float(expected.abs().max()))
    except Exception as error:  # exporters and runtimes raise many kinds, and torch can always do the work
        log.warning(
            "The backbone runs on torch, because %s failed: %s", name, shorten(str(error.__cause__ or error), 300)
        )
        return None
    return runner

"""Kernel backends. To add one, write a `Backend` in a file of its own and name it here and in the config."""

from dlmsvdd.kernels.exact import exact
from dlmsvdd.kernels.nystrom import nystrom
from dlmsvdd.kernels.protocol import Backend
from dlmsvdd.kernels.rff import rff
from dlmsvdd.kernels.rpcholesky import rpcholesky

BACKENDS: dict[str, Backend] = {"exact": exact, "nystrom": nystrom, "rff": rff, "rpcholesky": rpcholesky}

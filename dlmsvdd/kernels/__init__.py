"""Kernel backends. To add one, write a `Backend` in a file of its own and name it here and in the config."""

from torch import Tensor

from dlmsvdd.kernels.exact import exact
from dlmsvdd.kernels.fourier import FourierSum, orf, qmc, rff
from dlmsvdd.kernels.gaussian import KernelSum
from dlmsvdd.kernels.nystrom import nystrom
from dlmsvdd.kernels.protocol import Backend, Centre
from dlmsvdd.kernels.rpcholesky import rpcholesky
from dlmsvdd.kernels.structured import HadamardSum, fastfood, sorf

BACKENDS: dict[str, Backend] = {
    "exact": exact,
    "nystrom": nystrom,
    "rpcholesky": rpcholesky,
    "rff": rff,
    "orf": orf,
    "qmc": qmc,
    "sorf": sorf,
    "fastfood": fastfood,
}
# Each kind of centre, by a tensor that only it has.
CENTRES = {"points": KernelSum, "frequencies": FourierSum, "diagonals": HadamardSum}


def load_centre(tensors: dict[str, Tensor]) -> Centre:
    """Rebuild a centre from what its `tensors()` gave."""
    (kind,) = (kind for name, kind in CENTRES.items() if name in tensors)
    centre: Centre = kind(**tensors)
    return centre

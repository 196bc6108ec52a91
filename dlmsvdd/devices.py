"""Which device a name means. torch is imported only where there may be a GPU."""

import ctypes
import sys
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from dlmsvdd.errors import ConfigError
from dlmsvdd.package import needs_whole_product

if TYPE_CHECKING:
    import torch


def means_gpu(name: "str | torch.device") -> bool:
    """As `resolve_device` would say."""
    if name == "cpu" or (name == "auto" and not (_has_driver() and find_spec("torch"))):
        return False
    with needs_whole_product(f"the device {str(name)!r}"):
        return resolve_device(name).type == "cuda"


def resolve_device(name: "str | torch.device") -> "torch.device":
    """Turn a name into a device. `auto` is the first GPU if torch can run on it; naming one that is absent fails."""
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and _runs_on(0) else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ConfigError(f"device must be auto, cpu, cuda or cuda:N, not {str(name)!r}")
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ConfigError(f"device is {str(name)!r}, but torch finds {count or 'no'} CUDA device(s); use cpu or auto")
    if device.type == "cuda" and not _runs_on(device.index or 0):
        raise ConfigError(f"device is {str(name)!r}, but this build of torch cannot run on that GPU; use cpu or auto")
    return device


@cache
def _runs_on(gpu: int) -> bool:
    """torch calls a GPU available even if it was built without kernels for it."""
    import torch

    try:
        torch.ones(1, device=f"cuda:{gpu}").add(1).item()
    except torch.OutOfMemoryError:
        return True
    except RuntimeError as error:
        warnings.warn(f"torch cannot run on GPU {gpu}: {str(error).splitlines()[0]}", RuntimeWarning, stacklevel=2)
        return False
    return True


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # AMD's, which torch also calls cuda
    return True

"""Which device a name means."""

import torch

from dlmsvdd.errors import ConfigError


def resolve_device(name: str | torch.device) -> torch.device:
    """Turn a name into a device. `auto` is the first GPU if there is one; naming a GPU that is absent is an error."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ConfigError(f"device must be auto, cpu, cuda or cuda:N, not {str(name)!r}")
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ConfigError(f"device is {str(name)!r}, but torch finds {count or 'no'} CUDA device(s); use cpu or auto")
    return device

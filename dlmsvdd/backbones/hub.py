"""Failing in seconds where pretrained weights cannot be downloaded. The hub's own client keeps trying for minutes."""

from huggingface_hub import constants, get_session, try_to_load_from_cache

from dlmsvdd.errors import ConfigError

PROBE_SECONDS = 5
_WEIGHTS = "model.safetensors", "pytorch_model.bin", "model.safetensors.index.json"


def check_obtainable(repository: str, local_way: str) -> None:
    """Refuse a model that is neither in the cache nor on a hub that answers. `local_way` is the way round that."""
    if any(isinstance(try_to_load_from_cache(repository, name), str) for name in _WEIGHTS):
        return
    try:
        get_session().head(constants.ENDPOINT, timeout=PROBE_SECONDS)
    except Exception as error:  # which kinds depends on the hub's release
        raise ConfigError(
            f"its weights are not on this machine, and {constants.ENDPOINT} cannot be reached. Download {repository} "
            f"on another machine, and {local_way}; or train once there, and copy its {constants.HF_HUB_CACHE} here"
        ) from error

"""Which module builds, saves and restores each kind of network."""

from types import ModuleType

from dlmsvdd.features import dinov2, from_timm, from_transformers
from dlmsvdd.features.spec import BackboneSpec


def family_of(spec: BackboneSpec) -> ModuleType:
    """A module with `build`, `dump_weights` and `load_weights`."""
    if spec.library == "timm" or spec.second:  # its way of saving weights suits any chain of stages
        return from_timm
    return dinov2 if spec.architecture in dinov2.ARCHITECTURES else from_transformers

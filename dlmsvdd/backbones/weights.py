"""A network's weights, under names that outlive the library that built it."""

from dlmsvdd.arrays.named import Tensors
from dlmsvdd.backbones import from_transformers
from dlmsvdd.backbones.network import Network
from dlmsvdd.backbones.spec import BackboneSpec


def dump_weights(network: Network, spec: BackboneSpec) -> Tensors:
    """timm's are named `position/name`, so that they still load if it renames its layers or reorders them."""
    if spec.library == "transformers":
        return from_transformers.dump_weights(network)
    return {f"{position:05}/{name}": weight for position, (name, weight) in enumerate(network.state_dict().items())}


def load_weights(network: Network, spec: BackboneSpec, weights: Tensors) -> None:
    if spec.library == "transformers":
        from_transformers.load_weights(network, weights)
        return
    named = {key.rpartition("/")[2]: weights[key] for key in sorted(weights)}
    if named.keys() != network.state_dict().keys() and "/" in min(weights):
        named = dict(zip(network.state_dict(), named.values(), strict=True))
    network.load_state_dict(named)

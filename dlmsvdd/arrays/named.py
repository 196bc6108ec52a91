"""Groups of named arrays, kept in one flat mapping as safetensors wants them."""

from collections.abc import Mapping

from dlmsvdd.arrays import Array

Tensors = dict[str, Array]


def flatten(groups: Mapping[str, Mapping[str, Array | None]]) -> Tensors:
    """Name each array `group.name`, and leave out those that are None."""
    return {f"{group}.{name}": t for group, each in groups.items() for name, t in each.items() if t is not None}


def group(tensors: Mapping[str, Array], name: str) -> Tensors:
    """One group of what `flatten` gave."""
    return {key.removeprefix(f"{name}."): t for key, t in tensors.items() if key.startswith(f"{name}.")}

"""The alternation as of its last finished epoch, so that another process can go on from there."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from dlmsvdd.record import Epoch

_HISTORY = TypeAdapter(list[Epoch])


@dataclass(frozen=True)
class Checkpoints:
    """Where the alternation saves itself. `last` is what an earlier run on the same data and settings last saved."""

    last: bytes | None
    save: Callable[[bytes], None]


@dataclass(frozen=True)
class Checkpoint:
    origin: bytes  # names the pretrained network, the view and the size; it is empty in older checkpoints
    history: list[Epoch]
    networks: dict[str, dict[str, Tensor]]  # the weights of each
    adam: dict[int, dict[str, Tensor]]


def pack(
    origin: bytes, history: list[Epoch], networks: Mapping[str, nn.Module | None], optimiser: torch.optim.Optimizer
) -> bytes:
    parts = {name: network.state_dict() for name, network in networks.items() if network is not None}
    parts |= {f"adam.{number}": state for number, state in optimiser.state_dict()["state"].items()}
    tensors = {
        f"{part}/{name}": t.to("cpu", copy=True).contiguous()
        for part, each in parts.items()
        for name, t in each.items()
    }
    texts = {"history/json": _HISTORY.dump_json(history), "history/origin": origin}
    tensors |= {name: torch.frombuffer(bytearray(text), dtype=torch.uint8) for name, text in texts.items()}
    return safetensors.torch.save(tensors)


def unpack(content: bytes) -> Checkpoint:
    parts: dict[str, dict[str, Tensor]] = {}
    for key, tensor in safetensors.torch.load(content).items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = tensor
    adam = {int(part.removeprefix("adam.")): state for part, state in parts.items() if part.startswith("adam.")}
    texts = {name: tensor.numpy().tobytes() for name, tensor in parts["history"].items()}
    return Checkpoint(texts.get("origin", b""), _HISTORY.validate_json(texts["json"]), parts, adam)

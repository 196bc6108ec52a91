"""The alternation as of its last finished epoch, so that another process can go on from there."""

from collections.abc import Callable
from dataclasses import dataclass

import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from dlmsvdd.arrays.named import Tensors
from dlmsvdd.features.views import View
from dlmsvdd.record import Epoch
from dlmsvdd.training.training_set import TrainingSet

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
    state: dict[str, Tensors]  # the weights of each network, and whatever else the run keeps
    adam: dict[int, dict[str, Tensor]]


def origin_of(data: TrainingSet, view: View) -> bytes:
    return f"{data.extractor.backbone.identity} {view} {data.extractor.preprocessing.size}".encode()


def resumable(checkpoints: Checkpoints | None, origin: bytes, tail: nn.Module) -> Checkpoint | None:
    """The last checkpoint, if it is of this network.

    Another machine's rounding may have tipped the choice of view, and another release may have other defaults.
    """
    last = unpack(checkpoints.last) if checkpoints and checkpoints.last else None
    return last if last and last.origin == origin and last.state["current"].keys() == tail.state_dict().keys() else None


def restore_adam(optimiser: torch.optim.Optimizer, moments: dict[int, Tensors]) -> None:
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
    for weight, state in optimiser.state.items():  # fused Adam needs its moments laid out as the weights are
        state.update({name: torch.empty_like(weight).copy_(state[name]) for name in ("exp_avg", "exp_avg_sq")})


def pack(origin: bytes, history: list[Epoch], state: dict[str, Tensors], optimiser: torch.optim.Optimizer) -> bytes:
    parts = state | {f"adam.{number}": state for number, state in optimiser.state_dict()["state"].items()}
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

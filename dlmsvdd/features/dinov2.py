"""DINOv2 (Oquab et al., arXiv 2304.07193), written out so that a saved `accurate` model needs no other library."""

import re
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dlmsvdd.arrays.named import Tensors, flatten, group
from dlmsvdd.features.network import Staged
from dlmsvdd.features.spec import BackboneSpec

ARCHITECTURES = "dinov2", "dinov2_with_registers"
# Our name for each weight that has another in the published checkpoints, or in transformers 5.0 to 5.27.
_RENAMED = {
    r"patch_embeddings\.projection": "patches",
    r"attention\.(attention\.query|q_proj)": "query",
    r"attention\.(attention\.key|k_proj)": "key",
    r"attention\.(attention\.value|v_proj)": "value",
    r"attention\.(output\.dense|o_proj)": "output",
    r"layer_scale(\d)\.lambda1": r"scale\1",
    r"mlp\.(fc1|up_proj|weights_in)": "up",
    r"mlp\.(fc2|down_proj|weights_out)": "down",
    r"mlp\.gate_proj": "gate",
}


class Embedding(nn.Module):
    """(batch, 3, height, width) -> (batch, tokens, width): the class token, any registers, then a token a patch."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        width, patch = options["hidden_size"], options["patch_size"]
        self.side = options["image_size"] // patch
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.position_embeddings = nn.Parameter(torch.zeros(1, 1 + self.side**2, width))
        registers = options.get("num_register_tokens")
        self.register_tokens = None if registers is None else nn.Parameter(torch.zeros(1, registers, width))

    def forward(self, pixels: Tensor) -> Tensor:
        patches, registers = self.patches(pixels), [] if self.register_tokens is None else [self.register_tokens]
        places = self.position_embeddings[:, 1:].unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)
        places = F.interpolate(places, patches.shape[2:], mode="bicubic", antialias=bool(registers))
        first = torch.cat([self.cls_token + self.position_embeddings[:, :1], *registers], 1)
        return torch.cat([first.expand(pixels.shape[0], -1, -1), (patches + places).flatten(2).transpose(1, 2)], 1)


class Block(nn.Module):
    """Self-attention and then a feed-forward layer, each scaled and added to the tokens."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        width, gated = options["hidden_size"], options["use_swiglu_ffn"]
        hidden = int(width * options["mlp_ratio"])
        hidden = (int(hidden * 2 / 3) + 7) // 8 * 8 if gated else hidden
        self.heads, self.activation = options["num_attention_heads"], getattr(F, options["hidden_act"])
        self.norm1, self.norm2 = (nn.LayerNorm(width, options["layer_norm_eps"]) for _ in range(2))
        self.query, self.key, self.value = (nn.Linear(width, width, options["qkv_bias"]) for _ in range(3))
        self.output, self.up, self.down = nn.Linear(width, width), nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.gate = nn.Linear(width, hidden) if gated else None
        self.scale1, self.scale2 = (nn.Parameter(torch.ones(width)) for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.norm1(tokens)
        q, k, v = (
            each(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for each in (self.query, self.key, self.value)
        )
        tokens = tokens + self.scale1 * self.output(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        x = self.norm2(tokens)
        hidden = self.activation(self.up(x)) if self.gate is None else F.silu(self.gate(x)) * self.up(x)
        return tokens + self.scale2 * self.down(hidden)


def build(spec: BackboneSpec) -> Staged:
    """The network with random weights, a block to each stage."""
    first, *middle, last = (Block(spec.options) for _ in range(spec.options["num_hidden_layers"]))
    norm = nn.LayerNorm(spec.options["hidden_size"], spec.options["layer_norm_eps"])
    return Staged([nn.Sequential(Embedding(spec.options), first), *middle, nn.Sequential(last, norm)])


def from_checkpoint(spec: BackboneSpec, weights: Tensors) -> Staged:
    """The network with the weights of a published checkpoint."""
    network, last = build(spec), spec.options["num_hidden_layers"] - 1
    blocks = {f"encoder.layer.{number}": str(number) for number in range(last)}
    stages = blocks | {"embeddings": "0.0", "encoder.layer.0": "0.1", f"encoder.layer.{last}": f"{last}.0"}
    stages["layernorm"] = f"{last}.1"
    load_weights(network, flatten({f"stages.{stage}": group(weights, name) for name, stage in stages.items()}))
    return network


def dump_weights(network: Staged) -> Tensors:
    return network.state_dict()


def load_weights(network: Staged, weights: Tensors) -> None:
    ours = {}
    for name, weight in weights.items():
        fused = "weights_in" in name  # the gate and the layer that it gates, in one matrix
        for pattern, replacement in _RENAMED.items():
            name = re.sub(pattern, replacement, name)
        if fused:
            ours[name.replace(".up.", ".gate.")], weight = weight.chunk(2)
        ours[name] = weight
    ours.pop("stages.0.0.mask_token", None)  # only pretraining uses it
    network.load_state_dict(ours)

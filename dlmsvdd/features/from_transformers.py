"""Backbones from transformers, which is an extra."""

import inspect
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from dlmsvdd.errors import ConfigError
from dlmsvdd.features.network import Network, Staged, Unstaged
from dlmsvdd.features.origin import Origin


def fetch(name: str) -> tuple[Network, Origin]:
    library = _transformers()
    model = library.AutoModel.from_pretrained(name, dtype="float32", trust_remote_code=False)
    model = getattr(model, "vision_model", model)  # the image half of an image-text model
    processor: dict[str, Any] = {}
    with suppress(OSError):  # a folder saved without one
        processor = library.ImageProcessingMixin.get_image_processor_dict(name)[0]
    options = json.loads(model.config.to_json_string(use_diff=False))
    for key in ("model_type", "id2label", "label2id", "_name_or_path", "auto_map"):
        options.pop(key, None)
    side = options.get("image_size", 224)
    origin = Origin(
        library="transformers",
        architecture=model.config.model_type,
        options=options,
        mean=processor.get("image_mean") or IMAGENET_DEFAULT_MEAN,
        std=processor.get("image_std") or IMAGENET_DEFAULT_STD,
        usual_size=(side, side) if isinstance(side, int) else side,
    )
    return _network(model), origin


def rebuild(origin: Origin) -> Network:
    library = _transformers()
    # These can make transformers download code or another model, which loading a saved one must never do.
    if re.search(r"implementation|auto_map|backbone|timm", json.dumps([origin.architecture, _keys(origin.options)])):
        raise ConfigError("its configuration refers to other code or models")
    config = library.AutoConfig.for_model(origin.architecture, **origin.options)
    return _network(library.AutoModel.from_config(config, dtype="float32", trust_remote_code=False))


def _keys(options: dict[str, Any]) -> list[Any]:
    """The keys that are set, at any depth."""
    return [[key, _keys(value) if isinstance(value, dict) else []] for key, value in options.items() if value]


def _transformers() -> ModuleType:
    try:
        import transformers
    except ImportError:
        raise ConfigError("it needs the `transformers` extra. Run: pip install transformers") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def _network(model: Any) -> Network:
    if model.config.model_type not in ("dinov2", "dinov2_with_registers"):
        return Unstaged(model, _read)
    first, *middle, last = model.encoder.layer
    return Staged([nn.Sequential(model.embeddings, first), *middle, nn.Sequential(last, model.layernorm)])


def _read(model: nn.Module, pixels: Tensor) -> Sequence[Tensor]:
    any_size = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    output = model(pixels, output_hidden_states=True, **({"interpolate_pos_encoding": True} if any_size else {}))
    return output.get("reshaped_hidden_states") or [*output.hidden_states[1:-1], output.last_hidden_state]

"""How images reach the network, as the settings and the training data decide it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.config import Config, changed_keys
from dlmsvdd.data.survey import Survey
from dlmsvdd.errors import ConfigError, ImageError
from dlmsvdd.features.backbone import Backbone
from dlmsvdd.features.extract import Extractor
from dlmsvdd.features.preprocess import Preprocessing
from dlmsvdd.images.decode import decode, decode_mask

LONGEST_MASK_SIDE = 4096
MAX_TILED_PIXELS = 4096**2


def read_ignore_mask(config: Config) -> Tensor | None:
    if config.ignore_mask is None:
        return None
    try:
        height, width = decode(config.ignore_mask).shape[:2]
        mask = torch.from_numpy(decode_mask(config.ignore_mask, (height, width)))
    except ImageError as error:
        raise ConfigError(f"ignore_mask: '{config.ignore_mask}' cannot be read: {error}") from error
    if mask.all() or not mask.any():
        raise ConfigError(
            f"ignore_mask must be white on what to ignore and black elsewhere, and '{config.ignore_mask}' is not"
        )
    step = -(-max(height, width) // LONGEST_MASK_SIDE)
    return mask if step == 1 else F.max_pool2d(mask[None].float(), step, ceil_mode=True)[0].bool()


def build_extractor(config: Config, backbone: Backbone, found: Survey, ignored: Tensor | None) -> Extractor:
    size, origin = config.image_size, backbone.origin
    if not backbone.taps.any_size:
        if "image_size" in changed_keys(config) and tuple(np.broadcast_to(size, 2)) != origin.usual_size:
            raise ConfigError(f"image_size must be {list(origin.usual_size)}: {config.backbone} takes no other size")
        size = origin.usual_size
    if (pixels := int(np.broadcast_to(size, 2).prod()) * config.tiles**2) > MAX_TILED_PIXELS:
        raise ConfigError(f"image_size and tiles come to {pixels:,} pixels, and the limit is {MAX_TILED_PIXELS:,}")
    if config.min_defect_area >= np.median(found.sizes.prod(1)):
        raise ConfigError(f"min_defect_area is {config.min_defect_area} pixels, and the training images have no more")
    preprocessing = Preprocessing(
        intensity=found.intensity,
        size=size,
        stride=backbone.taps.stride,
        tiles=config.tiles,
        mean=origin.mean,
        std=origin.std,
    )
    return Extractor(backbone, preprocessing, ignored)

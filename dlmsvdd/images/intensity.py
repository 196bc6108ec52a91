"""The values that count as black and white. They are chosen once, from the training set, and saved with the model."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from pydantic import BaseModel, ConfigDict, FiniteFloat, field_validator

BlackWhite = tuple[FiniteFloat, FiniteFloat]  # black, white

_DEFAULTS = {"uint8": (0.0, 255.0), "uint16": (0.0, 65535.0), "float32": (0.0, 1.0)}
_SENSOR_WHITES = (255.0, 1023.0, 4095.0, 16383.0, 65535.0)  # 8, 10, 12, 14 and 16 bits
_OVERSHOOT = 0.25  # filters and noise take floats a little outside their nominal range


class IntensityScale(BaseModel):
    """Black and white for each pixel type. ``None`` means that training held no image of that type."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    uint16: BlackWhite | None = None
    float32: BlackWhite | None = None
    # To a model that saw no floats, a float image brighter than the first holds 8-bit counts; than the second, 16-bit.
    counts_above: tuple[float, float] = 4.0, 255 * (1 + _OVERSHOOT)

    @field_validator("uint16", "float32")
    @classmethod
    def _ordered(cls, levels: BlackWhite | None) -> BlackWhite | None:
        if levels is not None and levels[0] >= levels[1]:
            raise ValueError("black must be below white")
        return levels

    @classmethod
    def fit(cls, ranges: Iterable[tuple[str, float, float]]) -> Self:
        """Choose the levels from each training image's (dtype name, minimum, maximum), as ``value_range`` gives."""
        lows: dict[str, list[float]] = defaultdict(list)
        peaks: dict[str, list[float]] = defaultdict(list)
        for dtype, low, peak in ranges:
            lows[_name(dtype)].append(float(low))
            peaks[_name(dtype)].append(float(peak))
        return cls(
            uint16=(0.0, _sensor_white(peaks["uint16"], peaks["uint8"])) if peaks["uint16"] else None,
            float32=_float_levels(lows["float32"], peaks["float32"]) if peaks["float32"] else None,
        )

    def levels(self, dtype: DTypeLike) -> tuple[float, float]:
        """(black, white) for pixels of this type."""
        name = _name(dtype)
        return {"uint16": self.uint16, "float32": self.float32}.get(name) or _DEFAULTS[name]

    def levels_for(self, pixels: np.ndarray) -> tuple[float, float]:
        """As ``levels``, but a model that saw no floats takes bright ones as integers that were cast."""
        if _name(pixels.dtype) == "float32" and self.float32 is None:
            peak = value_range(pixels)[2]
            if peak > self.counts_above[0]:
                deep = self.uint16 is not None or peak > self.counts_above[1]
                return self.levels("uint16" if deep else "uint8")
        return self.levels(pixels.dtype)

    def to_unit(self, pixels: np.ndarray) -> np.ndarray:
        """A new float32 array with black at 0 and white at 1. Values outside are kept."""
        black, white = self.levels_for(pixels)
        shifted = np.subtract(pixels, np.float32(black), dtype=np.float32) if black else pixels
        return np.asarray(np.divide(shifted, np.float32(white - black), dtype=np.float32))


def value_range(pixels: np.ndarray) -> tuple[str, float, float]:
    """One image's entry for ``IntensityScale.fit``, less its most extreme 0.01%: a stuck pixel is in every frame."""
    step = max(1, math.isqrt(pixels.size // 1_000_000))
    values = pixels[::step, ::step].ravel() if pixels.ndim > 1 else pixels
    spare = values.size // 10_000 + (values.size > 100)
    low, peak = np.partition(values, (spare, values.size - 1 - spare))[[spare, -1 - spare]]
    return pixels.dtype.name, float(low), float(peak)


def _name(dtype: DTypeLike) -> str:
    name = np.dtype(dtype).name
    return name if name in _DEFAULTS else "float32"  # what the decoder makes of every other type


def _usual_peak(peaks: Sequence[float]) -> float:
    """The highest peak once the top tenth is set aside, so that an odd file does not darken all the others."""
    odd = math.ceil(len(peaks) / 10) if len(peaks) > 2 else 0
    return sorted(peaks)[-1 - odd]


def _sensor_white(peaks: Sequence[float], peaks_of_8_bit: Sequence[float]) -> float:
    # Widening 8 bits to 16 multiplies by 257. Such files use the full range, however dark they are.
    if sum(peak > 0 and peak % 257 == 0 for peak in peaks) > len(peaks) / 2:
        return 65535.0
    whites = [white for white in _SENSOR_WHITES if white >= _usual_peak(peaks)] or [65535.0]
    if peaks_of_8_bit and median(peaks_of_8_bit) > 0 and median(peaks) > 0:
        matching = 255 * median(peaks) / median(peaks_of_8_bit)  # the white at which both kinds are equally bright
        return min(whites, key=lambda white: abs(math.log(white / matching)))
    return whites[0]


def _float_levels(lows: Sequence[float], peaks: Sequence[float]) -> tuple[float, float]:
    low, peak = -_usual_peak([-low for low in lows]), _usual_peak(peaks)
    if low >= 0 and peak > 1 and all(value.is_integer() for value in (*lows, *peaks)) and peak <= 65535:
        return 0.0, _sensor_white(peaks, ())
    for white, dimmest in ((1.0, 1 / 32), (255.0, 64.0)):
        inside = -_OVERSHOOT * white <= low and dimmest <= peak <= (1 + _OVERSHOOT) * white
        if inside and peak - low >= white / 64:
            return 0.0, white
    # Temperatures, heights and the like have no black or white of their own.
    if np.float32(peak - low) >= np.finfo(np.float32).tiny:
        return low, peak
    return min(low, 0.0), max(peak, 1.0)

"""Finding the part in an image, and moving it to where it lay in training. An export traces this code.

Images are compared as *sketches*: small grey pictures of their edges and spots, which exposure does not change.
A pose is (angle, across, down). It takes a place in the usual pose to where that place is in the image. Lengths are in
units of half the side of a square with the searched window's area.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from dlmsvdd.images.geometry import Box, Size


class Search(BaseModel):
    """How a model looks for its part. It is saved with the model, so the defaults apply to new models only."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    window: Box | None  # what is sketched; None for the whole image
    shape: tuple[int, int]  # of a sketch
    angles: list[float]  # that the coarse search tries, in degrees
    reach: float  # the farthest shift that it tries
    least_match: float = -1.0  # under this, the part is not found
    # A part of the pose that lies between these two is usual, and is not corrected.
    low: tuple[float, float, float] = (0, 0, 0)
    high: tuple[float, float, float] = (0, 0, 0)
    least_gain: float = 0.03  # an image is left as it is if moving it improves the match by less than this
    least_seen: float = 0.85  # the share of the part, or of the roi, that must lie inside the image
    band: int = 15  # detail that is wider than this many pixels is left out of a sketch
    noise: float = 0.25  # of the mean contrast; fainter detail is not magnified
    steps: tuple[int, ...] = (4, 4, 2, 2, 2, 1, 1, 1)  # the coarseness of the search, and then of each refinement
    reluctance: float = 0.3  # the match that a move of unit length must gain. It settles ties for the smaller move
    damping: float = 0.5


class Location(NamedTuple):
    pose: Tensor
    match: Tensor  # near 1 for a usual image, and near 0 without the part
    gain: Tensor  # over the match at the usual pose
    seen: Tensor  # the share of the template that lies inside the image
    template: Tensor  # the number of the one that fits best


class Placement(NamedTuple):
    """What to do with an image."""

    pose: Tensor
    found: Tensor
    matrix: Tensor  # (2, 3): from a place in the usual pose to the image, both with the image's edges at -1 and 1
    moves: Tensor  # whether the matrix changes anything


@dataclass(frozen=True)
class Aligner:
    search: Search
    templates: Tensor  # (kinds of part, rows, columns): the sketches of usual images. They stay on the CPU

    def __call__(self, image: Tensor, roi: Box | None) -> Placement:
        """Find the part in (1, channels, height, width) pixels."""
        search, new = self.search, self.templates.new_tensor
        pose, match, gain, seen, _ = self.locate(sketch_of(image, search))
        unusual = ((pose < new(search.low)) | (pose > new(search.high))) & (gain >= search.least_gain)
        unusual = unusual & (match >= search.least_match)
        # Stopping inside the usual range, short of its middle, leaves less to fill in.
        matrix = self.matrix((pose - pose.maximum(new(search.low)).minimum(new(search.high)) / 2).where(unusual, 0))
        if search.window and roi:
            size = torch.stack([new(0.0) + image.shape[3], new(0.0) + image.shape[2]])
            start, end = (2 * new(corner) / size - 1 for corner in (search.window[:2], search.window[2:]))
            middle, half = (start + end) / 2, (end - start) / 2
            linear = half[:, None] * matrix[:, :2] / half
            matrix = torch.cat([linear, (middle + half * matrix[:, 2] - linear @ middle)[:, None]], 1)
            seen = 1 - filled_in(matrix, roi, (image.shape[2], image.shape[3]), search.shape).mean()
        found = (match >= search.least_match) & (seen >= search.least_seen)
        return Placement(pose, found, matrix, unusual.any())

    def locate(self, sketch: Tensor) -> Location:
        """Try a grid of poses on a coarse sketch, and refine the best by Gauss-Newton steps."""
        search, (coarsest, *finer) = self.search, self.search.steps
        levels = {step: F.avg_pool2d(sketch[None, None], step) for step in search.steps}
        kernels, poses, costs = self._coarse
        margin = self._margin
        fits = F.conv2d(F.pad(levels[coarsest], (margin,) * 4), kernels).flatten() - costs
        best = fits.argmax()[None]
        chosen = poses.index_select(0, best)[0]
        number, pose = chosen[:1].long(), chosen[1:]
        for step in finer:
            template, solver = (each.index_select(0, number)[0] for each in self._refiners[step])
            moved, inside = self.moved(levels[step], pose)
            contrast = ((moved * template).sum() / (inside * template.square()).sum().clamp_min(1e-6)).clamp(0.3, 3.0)
            turn, across, down = (solver @ (moved / contrast - inside * template).flatten()).unbind()
            cos, sin = pose[0].cos(), pose[0].sin()
            pose = pose - torch.stack([turn, cos * across - sin * down, sin * across + cos * down])
        template = self.templates.index_select(0, number)[0]
        moved, inside = self.moved(sketch[None, None], pose)
        energy, seen = (each.sum().clamp_min(1e-6) for each in (template.square(), inside * template.square()))
        match = (moved * template).sum() / seen.maximum(energy / 2)
        return Location(pose, match, match - (sketch * template).sum() / energy, seen / energy, number[0])

    def moved(self, sketch: Tensor, pose: Tensor) -> tuple[Tensor, Tensor]:
        """A sketch, (1, 1, rows, columns), in the usual pose, and a mask of the pixels that it has."""
        grid = sampling_grid(self.matrix(pose), centres(sketch.shape[2]), centres(sketch.shape[3]))
        return F.grid_sample(sketch, grid[None], align_corners=False)[0, 0], (grid.abs().amax(2) < 1).to(sketch.dtype)

    def matrix(self, pose: Tensor) -> Tensor:
        """A pose as a 2 x 3 matrix on (x, y, 1), with the window's edges at -1 and 1."""
        (angle, across, down), (wide, high) = pose.unbind(), self.extent
        cos, sin = angle.cos(), angle.sin()
        return torch.stack([cos, -sin * high / wide, across / wide, sin * wide / high, cos, down / high]).view(2, 3)

    @property
    def extent(self) -> tuple[float, float]:
        """Half the window's width and height."""
        stretch = math.sqrt(self.search.shape[1] / self.search.shape[0])
        return stretch, 1 / stretch

    @property
    def _pixel(self) -> float:
        return 2 / math.sqrt(math.prod(self.search.shape))

    @property
    def _margin(self) -> int:
        return math.ceil(self.search.reach / (self._pixel * self.search.steps[0]))

    @cached_property
    def _coarse(self) -> tuple[Tensor, Tensor, Tensor]:
        """The turned templates; for each output of their convolution, its template and pose, and what it must beat."""
        search, step, new = self.search, self.search.steps[0], self.templates.new_tensor
        angles = new(search.angles).deg2rad()
        turned = [self.moved(each[None, None], new([-angle, 0, 0]))[0] for each in self.templates for angle in angles]
        kernels = F.avg_pool2d(torch.stack(turned)[:, None], step)
        shifts = new(range(-self._margin, self._margin + 1)) * step * self._pixel
        number, angle, down, across = torch.cartesian_prod(new(range(len(self.templates))), angles, shifts, shifts).T
        energy = kernels.square().sum((1, 2, 3)).repeat_interleave(len(shifts) ** 2)
        length = (angle.square() + down.square() + across.square()).sqrt().clamp_max(search.reach)
        costs = energy * (0.5 + search.reluctance * length)  # least squares, and the price of the move
        return kernels, torch.stack([number, angle, across, down], 1), costs

    @cached_property
    def _refiners(self) -> dict[int, tuple[Tensor, Tensor]]:
        """For each coarseness: the templates, and matrices that turn a difference from them into a change of pose."""
        found, (wide, high) = {}, self.extent
        for step in set(self.search.steps):
            templates = F.avg_pool2d(self.templates[:, None], step)[:, 0]
            down, across = torch.gradient(templates, spacing=step * self._pixel, dim=(1, 2))
            y, x = high * centres(templates.shape[1])[:, None], wide * centres(templates.shape[2])
            slopes = torch.stack([x * down - y * across, across, down], 1).flatten(2)
            damping = self.search.damping * templates.square().sum((1, 2)).clamp_min(1e-6)[:, None].expand(-1, 3)
            found[step] = templates, torch.linalg.solve(slopes @ slopes.mT + torch.diag_embed(damping), slopes)
        return found


def sketch_of(image: Tensor, search: Search) -> Tensor:
    """(1, channels, height, width) -> (rows, columns), between -1 and 1."""
    if search.window:  # an image that is too small for the window has its edge repeated
        for axis in 2, 3:
            image = image.index_select(axis, _span(search.window, 3 - axis).clamp_max(image.shape[axis] - 1))
    grey = F.interpolate(image, search.shape, mode="bilinear", antialias=True).mean(1, keepdim=True)
    detail = smooth(grey, 3) - smooth(grey, search.band)
    contrast = smooth(detail.square(), search.band) + search.noise * detail.square().mean() + 1e-6
    return (detail / contrast.sqrt()).tanh()[0, 0]


def warp(image: Tensor, matrix: Tensor, roi: Box | None, mode: str = "bicubic", fill: str = "border") -> Tensor:
    """Move an image to the usual pose, and cut out the `roi`. `mode` and `fill` are as `grid_sample` takes them."""
    rows, columns = centres(image.shape[2]), centres(image.shape[3])
    if roi:
        rows, columns = rows[_span(roi, 1)], columns[_span(roi, 0)]
    return F.grid_sample(image, sampling_grid(matrix, rows, columns)[None], mode, fill, align_corners=False)


def filled_in(matrix: Tensor, roi: Box | None, original: Size, size: Size) -> Tensor:
    """1 on the pixels that `warp` had to make up, once its result is resized to `size`: (1, height, width)."""
    rows, columns = centres(size[0]), centres(size[1])
    if roi:
        columns = (roi[0] + roi[2] + columns * (roi[2] - roi[0])) / original[1] - 1
        rows = (roi[1] + roi[3] + rows * (roi[3] - roi[1])) / original[0] - 1
    return (sampling_grid(matrix, rows, columns).abs().amax(2) > 1)[None].float()


def cut(image: Tensor, box: Box | None) -> Tensor:
    """Cut by indices, which an export refuses to run out of bounds, where it would cut a slice short."""
    return image.index_select(2, _span(box, 1)).index_select(3, _span(box, 0)) if box else image


def _span(box: Box, axis: int) -> Tensor:
    return torch.arange(*box[axis::2], device="cpu")


def smooth(maps: Tensor, side: int) -> Tensor:
    """The mean over a square around each pixel."""
    down = F.avg_pool2d(maps, (side, 1), 1, (side // 2, 0), count_include_pad=False)
    return F.avg_pool2d(down, (1, side), 1, (0, side // 2), count_include_pad=False)


def sampling_grid(matrix: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Where a 2 x 3 matrix takes each point of a grid: (rows, columns, x and y)."""
    return columns[None, :, None] * matrix[:, 0] + (rows[:, None, None] * matrix[:, 1] + matrix[:, 2])


def centres(count: int) -> Tensor:
    """The middle of each pixel along an axis whose ends are at -1 and 1."""
    return (2 * torch.arange(count, device="cpu") + 1) / count - 1

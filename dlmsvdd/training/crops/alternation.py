"""DLM-SVDD's alternation on crops: a few steps of descent on the network, a solve on the newest cells, and again."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Generator, Tensor, nn

from dlmsvdd.arrays.named import Tensors
from dlmsvdd.boundary.fit import Boundary, Settings, fit_boundary, seeded
from dlmsvdd.config import Config
from dlmsvdd.features.branches import Branch
from dlmsvdd.features.extract import Extractor, chunks
from dlmsvdd.features.preprocess import NetworkInput
from dlmsvdd.functions.centre_distance import CentreDistance
from dlmsvdd.functions.projection import Projection
from dlmsvdd.model.scoring import Head
from dlmsvdd.progress import Progress, track
from dlmsvdd.record import Epoch
from dlmsvdd.runtimes.threads import parallel_map
from dlmsvdd.scorers import TRAINED_SCORER
from dlmsvdd.scorers.labelled import centre_as
from dlmsvdd.stats.ranking import auroc
from dlmsvdd.training.crops.cells import Cells
from dlmsvdd.training.crops.pixels import normalised
from dlmsvdd.training.crops.sampling import Crop, CropSampler
from dlmsvdd.training.finetune.checkpoint import restore_adam

STEPS, SOLVE_EVERY = 30, 5  # steps in an epoch, and between solves
LEARNING_RATE, BATCH_SIZE, WARM_UP = 4e-4, 16, 5
BLOCK_RATE = 5e-5  # for a transformer's blocks, whose features collapse at the usual rate
REMEMBERED = 120  # faulty crops, whose batches' cells the boundary is solved on
# Distances from the boundary grow with nu, so these are multiples of it. Slack is cheap, so that the centre moves
# little between solves: where a few overlapping cells carry it, the network chases it and the features collapse.
SLACK_COST, MARGIN, TEMPERATURE, SOFTNESS, TOLERANCE = 0.2, 0.005, 0.003, 0.006, 1e-5
WORST_SHARES = 0.3, 0.02  # of the good cells, at the first step and the last. Too few at first also collapse them
SEARCHED = 16  # good images in which an epoch looks for the hardest place


class CropAlternation:
    """Trains `branch.tail` in place. The tail stays in evaluation mode, so BatchNorm keeps its statistics."""

    def __init__(
        self, extractor: Extractor, branch: Branch, sampler: CropSampler, settings: Settings, config: Config
    ) -> None:
        assert branch.tail is not None
        self.extractor = replace(extractor, backbone=extractor.backbone.changed(cache=None))
        self.branch, self.sampler, self.config = branch, sampler, config
        self.settings = replace(settings, class_cost=SLACK_COST * settings.nu)
        self.tail, given = branch.tail.requires_grad_(True), config.training
        usual_rate = LEARNING_RATE if any(isinstance(each, nn.Conv2d) for each in self.tail.modules()) else BLOCK_RATE
        self.rate = usual_rate if given.learning_rate == "auto" else given.learning_rate
        self.pairs = max(1, (BATCH_SIZE if given.batch_size == "auto" else given.batch_size) // 2)
        self.optimiser = torch.optim.Adam(self.tail.parameters(), self.rate, fused=True)
        self.recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=-(-REMEMBERED // self.pairs))
        self.boundary: Boundary | None = None

    @property
    def head(self) -> Head:
        """The scorer as it is now. It shares the network that is being trained."""
        assert self.boundary is not None
        mean = self.recent[0][0].new_zeros(self.recent[0][0].shape[1])
        centre = centre_as(self.boundary, mean.dtype)
        return Head(TRAINED_SCORER, self.branch, CentreDistance(Projection(mean), centre), SOFTNESS * self.settings.nu)

    @torch.no_grad()
    def start(self, progress: Progress) -> None:
        """Solve on the pretrained network's cells."""
        generator, count = seeded(self.config.seed), -(-REMEMBERED // (2 * self.pairs))
        for step in track(range(count), count, "epoch 0: embedding", progress):
            cells = self._cells(self._batch(0, step))
            self.recent.append(cells.sample(cells.faulty.float(), 1.0, generator))
        self._solve()

    def run_epoch(self, epoch: int, epochs: int, progress: Progress) -> float:
        """Returns the mean loss, which is not finite if the descent diverged."""
        generator, losses = seeded(self.config.seed + epoch), []
        if epoch > 2:  # before that, too many places are hard
            self._find_hard_places(epoch, progress)
        batches = parallel_map(partial(self._batch, epoch), range(STEPS))
        for step, crops in enumerate(track(batches, STEPS, f"epoch {epoch}: training", progress), (epoch - 1) * STEPS):
            done = step / (epochs * STEPS)
            self.optimiser.param_groups[0]["lr"] = self.rate * min(1, (step + 1) / WARM_UP, 2 * (1 - done))
            worst_share = WORST_SHARES[0] * (WORST_SHARES[1] / WORST_SHARES[0]) ** done
            losses.append(self.extractor.backbone.within_memory(partial(self._gradient, crops, worst_share, generator)))
            if not np.isfinite(losses[-1]):
                break
            self.optimiser.step()
            if (step + 1) % SOLVE_EVERY == 0:
                self._solve()
        self.optimiser.zero_grad()
        return float(np.mean(losses))

    @torch.no_grad()
    def validate(self, crops: Sequence[Crop], epoch: int, loss: float | None) -> Epoch:
        """Judge crops by their worst cell. The spread is the variance of their good cells."""
        parts = [self._cells(part) for part in chunks(crops, 2 * self.pairs)]
        peaks = torch.cat([self._excess(part).amax((1, 2)) for part in parts]).cpu().numpy()
        spread = float(torch.cat([part.features[part.good] for part in parts]).var(0).sum())
        area = auroc(peaks, np.arange(len(crops)) < len(crops) // 2)
        return Epoch(view="patch", epoch=epoch, loss=loss, auroc=area, spread=max(spread, 1e-12))

    def finish(self) -> None:
        """Fix the network, and solve to the tolerance of the settings."""
        self.tail.requires_grad_(False)
        self._solve(rough=False)

    def state(self) -> dict[str, Tensors]:
        """All but the optimiser that `restore` needs."""
        good, faulty = ({f"{i:04}": each[side] for i, each in enumerate(self.recent)} for side in (0, 1))
        hard = {"places": torch.tensor(self.sampler.hard, dtype=torch.long, device="cpu")}
        return {"current": self.tail.state_dict(), "good": good, "faulty": faulty, "hard": hard}

    def restore(self, state: dict[str, Tensors], adam: dict[int, Tensors]) -> None:
        self.tail.load_state_dict(state["current"])
        restore_adam(self.optimiser, adam)
        device = self.extractor.backbone.device
        self.recent.extend((state["good"][i].to(device), state["faulty"][i].to(device)) for i in sorted(state["good"]))
        self.sampler.hard = [tuple(place) for place in state["hard"]["places"].tolist()]
        self._solve()

    def _batch(self, epoch: int, step: int) -> list[Crop]:
        return self.sampler.batch(self.pairs, np.random.default_rng([self.config.seed, epoch, step]))

    def _cells(self, crops: Sequence[Crop]) -> Cells:
        backbone, side = self.extractor.backbone, self.sampler.side
        pixels = normalised(np.stack([crop.pixels for crop in crops]), self.extractor.preprocessing)
        frozen = backbone.frozen(torch.from_numpy(pixels), backbone.outputs_for(self.branch))
        levels = {name: level for name, level in frozen.items() if isinstance(name, int)}
        levels = backbone.run(self.tail, levels, (side, side))
        return Cells.of(crops, backbone.pool(self.branch.view, levels, (side, side)))

    def _excess(self, cells: Cells) -> Tensor:
        assert self.boundary is not None
        distances = self.boundary.distance2(cells.features.flatten(0, 2))
        return (distances - self.boundary.radius2).view(cells.good.shape)

    def _gradient(self, crops: list[Crop], worst_share: float, generator: Generator) -> float:
        """A device that is short of memory takes the batch in parts, each with crops of both classes."""
        self.optimiser.zero_grad()
        count = min(self.pairs, -(-len(crops) // self.extractor.backbone.max_batch))
        nu, total, samples = self.settings.nu, 0.0, []
        for first in range(count):
            half = crops[first : self.pairs : count] + crops[self.pairs + first :: count]
            excess = self._excess(cells := self._cells(half)) / (TEMPERATURE * nu)
            loss = cells.loss(excess, MARGIN / TEMPERATURE, self.config.training.temperature, worst_share) / count
            loss.backward()
            total += float(loss.detach())
            samples.append(cells.sample(excess.detach(), worst_share, generator))
        self.recent.append((torch.cat([good for good, _ in samples]), torch.cat([faulty for _, faulty in samples])))
        return total

    def _solve(self, *, rough: bool = True) -> None:
        good, faulty = (torch.cat(cells) for cells in zip(*self.recent, strict=True))
        tol = max(self.settings.tol, TOLERANCE * self.settings.nu * rough)
        self.boundary = fit_boundary(good, faulty, replace(self.settings, tol=tol))

    def _find_hard_places(self, epoch: int, progress: Progress) -> None:
        """Note where whole good images score highest. Crops drawn at random seldom meet those places."""
        head, order = self.head, np.random.default_rng([self.config.seed, epoch]).permutation(len(self.sampler.good))
        steps = self.extractor.preprocessing

        def hardest(image: int) -> tuple[int, int, int]:
            pixels = normalised(self.sampler.good[image].pixels, steps)
            tile = pixels[:, : pixels.shape[1] // steps.tiles, : pixels.shape[2] // steps.tiles]
            scores = head.cell_scores(self.extractor.extract([NetworkInput(tile, pixels)], [self.branch])[0])
            row, column = (np.array(divmod(int(scores.argmax()), scores.shape[1])) + 0.5) / scores.shape
            return image, int(row * pixels.shape[1]), int(column * pixels.shape[2])

        images = order[: max(2, SEARCHED // steps.tiles**2)].tolist()
        found = track(parallel_map(hardest, images), len(images), f"epoch {epoch}: finding hard places", progress)
        self.sampler.hard += list(found)

"""DLM-SVDD's alternation: embed, solve the boundary, descend on the network, and keep the best epoch."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.boundary.fit import Settings
from dlmsvdd.config import Config
from dlmsvdd.features.backbone import Source
from dlmsvdd.features.extract import chunks
from dlmsvdd.progress import Progress, track
from dlmsvdd.ranking import auroc
from dlmsvdd.record import Epoch
from dlmsvdd.training.activations import Activations, Item
from dlmsvdd.training.checkpoint import Checkpoint, Checkpoints, pack, unpack
from dlmsvdd.training.corpus import Corpus
from dlmsvdd.training.heads import Fitted, fit_labelled, view_config
from dlmsvdd.training.mining import Fault


@dataclass(frozen=True)
class Split:
    good: list[int]
    faults: Sequence[Fault]
    validation: list[int]


@dataclass(frozen=True)
class Outcome:
    """The best epoch's boundary, which holds that epoch's network, and its scores of the validation images."""

    fitted: Fitted
    scores: np.ndarray
    epoch: int


class Alternation:
    def __init__(self, corpus: Corpus, source: Source, split: Split, config: Config, progress: Progress) -> None:
        """`source.tail` is trained in place. It stays in evaluation mode, so BatchNorm keeps its statistics."""
        self.corpus, self.source, self.split, self.config, self.progress = corpus, source, split, config, progress
        self.activations = Activations(corpus, source, config.training.cache_mb * 2**20)
        self.good: list[Item] = [(index, ()) for index in split.good]
        self.faulty: list[Item] = [(fault.image, fault.flip) for fault in split.faults]
        self.optimiser = torch.optim.Adam(
            self.activations.tail.requires_grad_(True).parameters(), config.training.learning_rate
        )
        self.history: list[Epoch] = []

    def run(self, settings: Settings, epochs: int, patience: int, checkpoints: Checkpoints | None = None) -> Outcome:
        """Epoch 0 is the pretrained network. Every epoch ends on a solve, so a boundary matches its weights."""
        truth, view, tail = self.corpus.anomalous[self.split.validation], self.source.view, self.activations.tail
        fitted, scores, first_spread = self._solve(settings, None, "epoch 0")
        best = self._snapshot(fitted, scores, 0)
        self.history = [Epoch(view=view, epoch=0, loss=None, auroc=auroc(scores, truth), spread=1)]
        if checkpoints and checkpoints.last:
            fitted, best = self._resume(unpack(checkpoints.last), settings, fitted, best)
        while (epoch := len(self.history)) <= min(epochs, best.epoch + patience):
            loss = self._descend(fitted, epoch)
            if not np.isfinite(loss):
                break
            fitted, scores, spread = self._solve(settings, fitted, f"epoch {epoch}")
            area = auroc(scores, truth)
            self.history.append(Epoch(view=view, epoch=epoch, loss=loss, auroc=area, spread=spread / first_spread))
            if area > self.history[best.epoch].auroc:
                best = self._snapshot(fitted, scores, epoch)
            if checkpoints:
                checkpoints.save(pack(self.history, tail, best.fitted.head.source.tail or tail, self.optimiser))
        return best

    def _resume(self, last: Checkpoint, settings: Settings, first: Fitted, best: Outcome) -> tuple[Fitted, Outcome]:
        """Boundaries are solved again from the weights."""
        if last.history[0].view != self.source.view:  # another machine's rounding tipped the choice of view
            return first, best
        self.history, tail = last.history, self.activations.tail
        if epoch := int(np.argmax([each.auroc for each in last.history])):
            tail.load_state_dict(last.best)
            best = self._snapshot(*self._solve(settings, first, "resuming the best epoch")[:2], epoch)
        tail.load_state_dict(last.current)
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": last.adam})
        return self._solve(settings, first, f"resuming after epoch {last.history[-1].epoch}")[0], best

    @torch.no_grad()
    def _solve(self, settings: Settings, earlier: Fitted | None, name: str) -> tuple[Fitted, np.ndarray, float]:
        """The boundary on the network as it is, its validation scores, and the variance of the good features."""
        items = self.good + self.faulty + [(index, ()) for index in self.split.validation]
        found = dict(track(self._each(items), len(items), f"{name}: embedding", self.progress))
        grids = (found[position] for position in range(len(items)))
        normal = [next(grids) for _ in self.good]
        faults = [next(grids).flatten(0, 1)[fault.cells] for fault in self.split.faults]
        bank_size = view_config(self.config, self.source.view).bank_size
        (fitted,) = fit_labelled(self.source, normal, faults, bank_size, [settings], earlier)
        scores = np.array([self.corpus.score(fitted.head, next(grids)) for _ in self.split.validation])
        mean = torch.stack([grid.double().mean((0, 1)) for grid in normal]).mean(0)
        return fitted, scores, max(1e-12, 1 - float(mean.square().sum()))  # the vectors have unit length

    def _descend(self, fitted: Fitted, epoch: int) -> float:
        """One pass of Adam over the training images, with the boundary held still. Returns the mean loss."""
        items, training = self.good + self.faulty, self.config.training
        order = np.random.default_rng([self.config.seed, epoch]).permutation(len(items)).tolist()
        batches, total = list(chunks(order, training.batch_size)), 0.0
        for batch in track(batches, len(batches), f"epoch {epoch}: training", self.progress):
            self.optimiser.zero_grad()
            for part in self.activations.grids([items[position] for position in batch]):
                loss = torch.stack([self._loss(fitted, batch[i], grid) for i, grid in part]).sum()
                (loss / len(batch)).backward()
                total += float(loss.detach())
            self.optimiser.step()
        return total / len(items)

    def _loss(self, fitted: Fitted, position: int, grid: Tensor) -> Tensor:
        """w * softplus(y (d - R) + M), where w balances the classes and d is that of the image's worst cells."""
        boundary, vectors, good = fitted.boundary, grid.flatten(0, 1), position < len(self.good)
        cells = vectors if good else vectors[self.split.faults[position - len(self.good)].cells]
        distances = boundary.distance2(fitted.head.projection(cells))
        worst = distances.topk(self.corpus.pooling.peak_cells(len(vectors))).values if good else distances
        excess = (1 if good else -1) * (worst.mean() - boundary.radius2) + boundary.margin2
        weight = (len(self.good) + len(self.faulty)) / (2 * len(self.good if good else self.faulty))
        return weight * F.softplus(excess, beta=1 / self.config.training.temperature)

    def _each(self, items: Sequence[Item]) -> Iterator[tuple[int, Tensor]]:
        for part in self.activations.grids(items):
            yield from part

    def _snapshot(self, fitted: Fitted, scores: np.ndarray, epoch: int) -> Outcome:
        self.optimiser.zero_grad()
        source = replace(self.source, tail=copy.deepcopy(self.activations.tail).requires_grad_(False))
        return Outcome(replace(fitted, head=replace(fitted.head, source=source)), scores, epoch)

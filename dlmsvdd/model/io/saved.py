"""Saving a model as a manifest and named tensors, and loading it again."""

import math
from collections.abc import Mapping
from pathlib import Path
from textwrap import shorten

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from dlmsvdd.boundary.classes import ClassBoundaries
from dlmsvdd.boundary.recogniser import Recogniser, Scaling
from dlmsvdd.config import stored_config
from dlmsvdd.errors import ConfigError, ModelError
from dlmsvdd.features.align import Aligner
from dlmsvdd.features.backbone import Backbone, Branch
from dlmsvdd.features.extract import Extractor
from dlmsvdd.features.loading import build_network, family_of, probe_output
from dlmsvdd.features.views import View
from dlmsvdd.kernels import load_centre
from dlmsvdd.model.classifier import Classifier
from dlmsvdd.model.decision import DecisionRule
from dlmsvdd.model.io.folder import MANIFEST, read_folder, write_folder
from dlmsvdd.model.io.manifest import Manifest, SavedClassifier, SavedHead, read_manifest
from dlmsvdd.model.lessons import Lessons
from dlmsvdd.model.model import Model
from dlmsvdd.model.neighbours import NeighbourIndex
from dlmsvdd.model.scoring import Head, ScoringModule
from dlmsvdd.runtimes.selection import requested_runtime
from dlmsvdd.runtimes.tensors import Tensors, flatten, group
from dlmsvdd.scorers import all_scorers
from dlmsvdd.stats.calibration import Calibration

PROBE_TOLERANCE = 0.01  # of the probe's largest value. Devices differ by a hundredth of that


def save_model(model: Model, folder: Path) -> None:
    extractor, scoring, decision, backbone = model.extractor, model.scoring, model.decision, model.extractor.backbone
    dump_weights = family_of(backbone.spec).dump_weights
    scores = {"good": decision.calibration.scores, "defects": decision.defect_scores}
    groups: dict[str, Mapping[str, Tensor | None]] = {
        "backbone": dump_weights(backbone.network),
        "scores": {name: torch.from_numpy(each) for name, each in scores.items()},
        "examples": {name: getattr(model.neighbours, name) for name in ("embeddings", "defects", "calibrating")},
        "masks": {"ignored": extractor.ignored},
        "alignment": {"templates": extractor.aligner.templates if extractor.aligner else None},
    }

    def save_tail(branch: Branch, prefix: str) -> int | None:
        groups[f"{prefix}.tail"] = dump_weights(branch.tail) if branch.tail else {}
        return branch.tail.start if branch.tail else None

    heads, classifiers = [], {}
    for number, head in enumerate(scoring.heads):
        groups[f"heads.{number}"] = head.function.tensors()
        tail_start = save_tail(head.branch, f"heads.{number}")
        heads.append(SavedHead(scorer=head.scorer, tail_start=tail_start, softness=head.softness))
    groups |= {f"lessons.{number}": lessons.tensors() for number, lessons in scoring.lessons.items()}
    for subject, classifier in model.classifiers.items():
        groups[f"namers.{subject}"], limit = _classifier_tensors(classifier), classifier.recogniser.limit
        classifiers[subject] = SavedClassifier(
            names=classifier.names,
            views=[branch.view.name for branch in classifier.branches],
            tail_start=save_tail(classifier.branches[0], f"namers.{subject}"),
            limit=limit if math.isfinite(limit) else None,
        )
    manifest = Manifest(
        config=decision.config.model_dump(mode="json"),
        threshold=decision.threshold,
        fixed_threshold=decision.fixed_threshold,
        calibration_warnings=list(decision.calibration_warnings),
        highest_good=scoring.highest_good,
        scoring_path="torch-float32" if backbone.precision == "float32" else "torch-bfloat16",
        preprocessing=extractor.preprocessing,
        search=extractor.aligner.search if extractor.aligner else None,
        backbone=backbone.spec,
        taps=backbone.taps,
        probe=probe_output(backbone),
        heads=heads,
        backgrounds=list(scoring.backgrounds),
        pooling=scoring.pooling,
        fusion=scoring.fusion,
        regions=decision.regions,
        looks=decision.usual,
        record=decision.training_record,
        examples=model.neighbours.names,
        namers=classifiers,
    )
    tensors = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in flatten(groups).items()}
    write_folder(folder, manifest.model_dump(mode="json"), safetensors.torch.save(tensors))


def load_model(folder: Path, device: torch.device) -> Model:
    fields, weights = read_folder(folder)
    requested_runtime()  # a bad setting is not the model's fault
    try:
        with torch.device("cpu"):
            return _assemble(read_manifest(fields), safetensors.torch.load(weights), device)
    except torch.OutOfMemoryError as error:
        raise ModelError(f"the model does not fit in the free memory of {device}") from error
    except ConfigError as error:
        raise ModelError(f"the model cannot be built: {error}") from error
    except (ValueError, SafetensorError, KeyError, TypeError, RuntimeError) as error:
        raise ModelError(f"{MANIFEST} and the weights do not make a model: {shorten(str(error), 300)}") from error


def _assemble(manifest: Manifest, tensors: Tensors, device: torch.device) -> Model:
    config, family = stored_config(manifest.config), family_of(manifest.backbone)
    scorers = all_scorers()
    if unknown := {head.scorer for head in manifest.heads} - scorers.keys():
        raise ConfigError(f"this release has no scorer {min(unknown)!r}; upgrade dlmsvdd")
    network = build_network(manifest.backbone)
    family.load_weights(network, group(tensors, "backbone"))
    backbone = Backbone(network, manifest.backbone, manifest.taps, device, config.precision)
    if manifest.probe and not np.allclose(
        probe_output(backbone), manifest.probe, 0, PROBE_TOLERANCE * np.abs(manifest.probe).max()
    ):
        raise ConfigError(f"this release of {backbone.spec.library} computes other features than it was trained on")

    def on_device(prefix: str) -> Tensors:
        # A copy is aligned as a new tensor is, and so takes the same arithmetic.
        return {name: t.to(device, copy=True) for name, t in group(tensors, prefix).items() if name[:5] != "tail."}

    def branch(view: View, tail_start: int | None, prefix: str) -> Branch:
        if tail_start is None:
            return Branch(view)
        last = view.levels(backbone.taps)[-1]
        family.load_weights(tail := network.tail(last, last - tail_start), group(tensors, f"{prefix}.tail"))
        return Branch(view, tail.requires_grad_(False).to(device).to(memory_format=torch.channels_last))

    heads, classifiers, views = [], {}, {scorer.view.name: scorer.view for scorer in scorers.values()}
    for number, head in enumerate(manifest.heads):
        scorer, prefix = scorers[head.scorer], f"heads.{number}"
        function = scorer.load(on_device(prefix))
        heads.append(Head(head.scorer, branch(scorer.view, head.tail_start, prefix), function, head.softness))
    for subject, saved in manifest.namers.items():
        branches = [branch(views[view], saved.tail_start, f"namers.{subject}") for view in saved.views]
        classifiers[subject] = _load_classifier(saved, branches, on_device(f"namers.{subject}"))
    good, defects = tensors["scores.good"].numpy(), tensors["scores.defects"].numpy()
    names = {subject: classifier.names for subject, classifier in classifiers.items()}
    highest_good = float(good[-1]) if manifest.highest_good is None else manifest.highest_good
    decision = DecisionRule(
        config,
        Calibration(good),
        defects,
        manifest.looks,
        manifest.regions,
        names,
        manifest.record,
        manifest.calibration_warnings,
        manifest.fixed_threshold,
    )
    lessons = {i: Lessons.load(found) for i in range(len(heads)) if (found := on_device(f"lessons.{i}"))}
    aligner = Aligner(manifest.search, tensors["alignment.templates"]) if manifest.search else None
    return Model(
        Extractor(backbone, manifest.preprocessing, tensors.get("masks.ignored"), aligner),
        ScoringModule(heads, manifest.backgrounds, manifest.pooling, manifest.fusion, highest_good, lessons),
        decision,
        classifiers,
        NeighbourIndex(manifest.examples, **group(tensors, "examples")),
    )


def _classifier_tensors(classifier: Classifier) -> Tensors:
    recogniser, boundaries = classifier.recogniser, classifier.recogniser.boundaries
    return flatten(
        {
            "points": {"scales": classifier.scales, "means": recogniser.means},
            "spheres": {"offsets": boundaries.offsets, "margins": boundaries.margins},
            "function": boundaries.centres.tensors(),
            "scaling": vars(recogniser.scaling),
        }
    )


def _load_classifier(saved: SavedClassifier, branches: list[Branch], tensors: Tensors) -> Classifier:
    boundaries = ClassBoundaries(load_centre(group(tensors, "function")), **group(tensors, "spheres"))
    limit = math.inf if saved.limit is None else saved.limit
    recogniser = Recogniser(boundaries, tensors["points.means"], Scaling(**group(tensors, "scaling")), limit)
    return Classifier(saved.names, branches, tensors["points.scales"], recogniser)

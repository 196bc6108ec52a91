"""Saving a model as a manifest and named tensors, and loading it again."""

import math
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from textwrap import shorten
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError

from dlmsvdd.arrays import Array, to_numpy
from dlmsvdd.arrays.named import Tensors, flatten, group
from dlmsvdd.config import stored_config
from dlmsvdd.errors import ConfigError, ModelError, NotInstalledError
from dlmsvdd.features.align import Aligner
from dlmsvdd.features.branches import Branch
from dlmsvdd.features.extract import Extractor
from dlmsvdd.features.graph_backbone import GraphBackbone
from dlmsvdd.features.views import VIEWS, View
from dlmsvdd.functions import FUNCTIONS
from dlmsvdd.functions.centres import load_centre
from dlmsvdd.functions.protocol import ScoreFunction
from dlmsvdd.functions.recogniser import ClassBoundaries, Recogniser, Scaling
from dlmsvdd.model.classifier import Classifier
from dlmsvdd.model.decision import DecisionRule
from dlmsvdd.model.io.folder import MANIFEST, read_folder, write_folder
from dlmsvdd.model.io.manifest import Manifest, SavedClassifier, SavedHead, read_manifest
from dlmsvdd.model.io.networks import GraphNetworks, Networks, stored_graphs
from dlmsvdd.model.lessons import Lessons
from dlmsvdd.model.model import Model
from dlmsvdd.model.neighbours import NeighbourIndex
from dlmsvdd.model.scoring import Head, ScoringModule
from dlmsvdd.package import needs_whole_product
from dlmsvdd.runtimes import uses_graphs
from dlmsvdd.runtimes.devices import means_gpu
from dlmsvdd.stats.calibration import Calibration

NO_GRAPHS = "this model has no ONNX graphs, which `dlmsvdd convert` adds. Converting it, or scoring with it as it is,"


def save_model(model: Model, folder: Path) -> None:
    """With graphs, wherever its networks can be traced."""
    if not isinstance(model.extractor.backbone, GraphBackbone):
        from dlmsvdd.model.io.torch_networks import as_graphs

        model = as_graphs(model)
    manifest, tensors = _taken_apart(model)
    write_folder(folder, manifest.model_dump(mode="json"), safetensors.numpy.save(tensors))


def load_model(folder: Path, device: str) -> Model:
    """On graphs if the device is a CPU and the model has them, and otherwise in torch. int8 always takes the CPU."""
    gpu, graphs = means_gpu(device), uses_graphs()  # a bad setting is not the model's fault
    fields, weights = read_folder(folder)
    try:
        manifest, tensors = read_manifest(fields), safetensors.numpy.load(weights)
        del weights
        if manifest.scoring_path == "onnxruntime-int8" or (manifest.graph_probe and graphs and not gpu):
            return _assembled(manifest, tensors, GraphNetworks(manifest, tensors))
        with needs_whole_product("this DLMSVDD_RUNTIME" if manifest.graph_probe else NO_GRAPHS):
            return _in_torch(manifest, tensors, device)
    except NotInstalledError:
        raise
    except ConfigError as error:
        raise ModelError(f"the model cannot be built: {error}") from error
    except (ValueError, SafetensorError, KeyError, TypeError, RuntimeError) as error:
        if isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ())):
            raise ModelError(f"the model does not fit in the free memory of {device}") from error
        raise ModelError(f"{MANIFEST} and the weights do not make a model: {shorten(str(error), 300)}") from error


def in_torch(model: Model) -> Model:
    """A float32 model as torch code on the CPU."""
    return _in_torch(*_taken_apart(model), "cpu")


def _in_torch(manifest: Manifest, tensors: Tensors, device: str) -> Model:
    from dlmsvdd.model.io.torch_networks import TorchNetworks

    return _assembled(manifest, tensors, TorchNetworks(manifest, tensors, device))


def _taken_apart(model: Model) -> tuple[Manifest, Tensors]:
    extractor, scoring, decision, backbone = model.extractor, model.scoring, model.decision, model.extractor.backbone
    groups: dict[str, Mapping[str, Array | None]] = {
        "scores": {"good": decision.calibration.scores, "defects": decision.defect_scores},
        "examples": {name: getattr(model.neighbours, name) for name in ("embeddings", "defects", "calibrating")},
        "masks": {"ignored": extractor.ignored},
        "alignment": {"templates": extractor.aligner.templates if extractor.aligner else None},
    }
    heads, classifiers, tails = [], {}, dict[str, Any]()

    def save_tail(branch: Branch, prefix: str) -> int | None:
        tails.update({f"{prefix}.tail": branch.tail} if branch.tail else {})
        return branch.tail.start if branch.tail else None

    for number, head in enumerate(scoring.heads):
        groups[f"heads.{number}"] = head.function.tensors()
        names = {"scorer": head.scorer, "view": head.branch.view.name, "function": type(head.function).__name__}
        heads.append(SavedHead(**names, tail_start=save_tail(head.branch, f"heads.{number}"), softness=head.softness))
    groups |= {f"lessons.{number}": lessons.tensors() for number, lessons in scoring.lessons.items()}
    for subject, classifier in model.classifiers.items():
        groups[f"namers.{subject}"], limit = _classifier_tensors(classifier), classifier.recogniser.limit
        classifiers[subject] = SavedClassifier(
            names=classifier.names,
            views=[branch.view.name for branch in classifier.branches],
            tail_start=save_tail(classifier.branches[0], f"namers.{subject}"),
            limit=limit if math.isfinite(limit) else None,
        )
    if isinstance(backbone, GraphBackbone):
        networks = stored_graphs(backbone, tails, model.branches)
    else:
        from dlmsvdd.model.io.torch_networks import stored_weights

        networks = stored_weights(backbone, tails)
    path: Any = "onnxruntime-int8" if backbone.precision == "int8" else f"torch-{backbone.precision}"
    manifest = Manifest(
        config=decision.config.model_dump(mode="json"),
        threshold=decision.threshold,
        fixed_threshold=decision.fixed_threshold,
        calibration_warnings=list(decision.calibration_warnings),
        highest_good=scoring.highest_good,
        scoring_path=path,
        preprocessing=extractor.preprocessing,
        search=extractor.aligner.search if extractor.aligner else None,
        backbone=backbone.spec,
        taps=backbone.taps,
        probe=networks.probe,
        graph_probe=networks.graph_probe,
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
    return manifest, {name: to_numpy(each) for name, each in (flatten(groups) | networks.tensors).items()}


def _assembled(manifest: Manifest, tensors: Tensors, networks: Networks) -> Model:
    def branch(view: View, tail_start: int | None, prefix: str) -> Branch:
        return Branch(view, None if tail_start is None else networks.tail(f"{prefix}.tail", view, tail_start))

    heads, classifiers, views = [], {}, dict(VIEWS)
    for number, head in enumerate(manifest.heads):
        (view, load), prefix = _view_and_loader(head), f"heads.{number}"
        own = {name: networks.placed(each) for name, each in group(tensors, prefix).items() if name[:5] != "tail."}
        heads.append(Head(head.scorer, branch(view, head.tail_start, prefix), load(own), head.softness))
        views[view.name] = view
    for subject, saved in manifest.namers.items():
        branches = [branch(views[view], saved.tail_start, f"namers.{subject}") for view in saved.views]
        classifiers[subject] = _load_classifier(saved, branches, group(tensors, f"namers.{subject}"))
    config, good, defects = stored_config(manifest.config), tensors["scores.good"], tensors["scores.defects"]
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
    lessons = {i: Lessons.load(found) for i in range(len(heads)) if (found := group(tensors, f"lessons.{i}"))}
    aligner = Aligner(manifest.search, tensors["alignment.templates"]) if manifest.search else None
    model = Model(
        Extractor(networks.backbone, manifest.preprocessing, tensors.get("masks.ignored"), aligner),
        ScoringModule(heads, manifest.backgrounds, manifest.pooling, manifest.fusion, highest_good, lessons),
        decision,
        classifiers,
        NeighbourIndex(manifest.examples, **group(tensors, "examples")),
    )
    networks.check(model.branches)
    return model


def _view_and_loader(head: SavedHead) -> tuple[View, Callable[[Tensors], ScoreFunction]]:
    if head.view in VIEWS and head.function in FUNCTIONS:
        return VIEWS[head.view], FUNCTIONS[head.function]
    with needs_whole_product(f"the scorer {head.scorer!r}"):
        from dlmsvdd.scorers import all_scorers
    if (scorer := all_scorers().get(head.scorer)) is None:
        raise ConfigError(f"this release has no scorer {head.scorer!r}; upgrade dlmsvdd")
    return scorer.view, scorer.load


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

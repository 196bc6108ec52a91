"""A stored model's results rest on what it stored, and on no default or constant of the code that opens it."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from pydantic import BaseModel

import dlmsvdd
from dlmsvdd.config import stored_config
from dlmsvdd.data.samples import Dataset, Sample
from dlmsvdd.model.io import manifest
from dlmsvdd.model.io.folder import read_folder, write_folder
from dlmsvdd.recipe import Recipe
from tests.alignment.test_alignment import MOVES, bracket
from tests.compatibility.recorded import model_differences, model_format, model_names, record_model
from tests.parts import fit, plate, spotted, write

# These name a format or are facts of one. They are not choices.
FIXED = "FORMAT_VERSION", "FEATURES_VERSION", "OPSET", "PROBE_VALUES", "MEASURES", "images/formats"


def change_constants(file):
    """Change every number that a module or a class assigns, and every default of the config. Returns how many."""
    tree, count = ast.parse(file.read_text()), 0
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    for statement in (each for scope in (tree, *classes) for each in scope.body):
        value = getattr(statement, "value", None) if isinstance(statement, ast.Assign | ast.AnnAssign) else None
        if value is None or any(name in f"{file.as_posix()} {ast.unparse(statement)}" for name in FIXED):
            continue
        if file.name == "config.py" and isinstance(value, ast.Constant):
            value.value, count = "changed", count + 1
        elif isinstance(value, ast.Constant | ast.Tuple | ast.BinOp | ast.UnaryOp) or file.name == "recipe.py":
            for node in ast.walk(value):
                if isinstance(node, ast.Constant) and type(node.value) in (int, float):
                    node.value, count = node.value * 2, count + bool(node.value)
    file.write_text(ast.unparse(tree))
    return count


def test_results_stand_when_every_default_and_constant_is_changed(release, tmp_path):
    check_results_stand(release, tmp_path)


@pytest.mark.filterwarnings("ignore::dlmsvdd.TrainingWarning")
def test_the_results_of_todays_models_stand_too(tmp_path):
    samples = [Sample(bracket(seed) + 30 * (seed % 2), f"{seed}", variant=f"v{seed % 2}") for seed in range(24)]
    samples += [
        Sample(spotted(bracket(i), 44, 70 + i % 9, shade=255 * (i % 2)), f"{i}", f"k{i % 2}") for i in range(50, 60)
    ]
    images = {"good": bracket(100), "light": bracket(101) + 30, "odd": spotted(bracket(102), 120, 10, shade=150)}
    images |= {"moved": bracket(103, *MOVES[1], spot=True), "far": bracket(104, 45), "blank": bracket(105) * 0}
    images |= {"spot": spotted(bracket(106), 44, 75), "missed": bracket(107), "strip": plate(0, (300, 20))}
    release = tmp_path / "release"
    files = [write(release / "images" / f"{name}.png", pixels) for name, pixels in images.items()]
    default = fit(Dataset(samples), preset="accurate", false_alarm_rate=0.1, epochs=1, **{"training.batch_size": 2})
    tiled = fit(Dataset(samples[:10]), tiles=2, min_defect_area=900, **{"views.image.weight": 0.3})
    record_model(release, "default", default.updated({"good": [images["odd"]], "bad": [images["missed"]]}), files)
    record_model(release, "tiled", tiled, files)
    assert model_differences(release, "default") == []
    check_results_stand(release, tmp_path)


def check_results_stand(release, tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "service", "workers")
    copy = shutil.copytree(Path(dlmsvdd.__file__).parent, tmp_path / "dlmsvdd", ignore=ignored)
    assert sum(map(change_constants, copy.rglob("*.py"))) > 200
    shutil.copy(Path(__file__).with_name("recorded.py"), tmp_path)  # beside the copy, which it then imports

    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    assert run("-c", "import dlmsvdd; print(dlmsvdd.Config.model_construct().image_size)") == (0, "changed\n", "")
    assert (
        run("-c", "import dlmsvdd.recipe as r; print(r.Recipe().fusion.softness)")[1]
        == f"{2 * Recipe().fusion.softness}\n"
    )
    code, _, differences = run("recorded.py", release)
    assert code == 0, differences


def left_to_defaults(value, path=""):
    if isinstance(value, BaseModel):
        yield from (f"{path}.{name}" for name in type(value).model_fields.keys() - value.model_fields_set)
        value = dict(value)
    for key, each in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from left_to_defaults(each, f"{path}.{key}")


def test_reading_an_old_manifest_leaves_no_field_to_a_default(release):
    """This fails when a field is added without saying what it is for the older formats."""
    for name in model_names(release):
        read = manifest.read_manifest(*stored(release, name))[0]
        assert list(left_to_defaults([read, stored_config(read.config)])) == []


def needs_format(release, number):
    if model_format(release) != number:
        pytest.skip(f"this is about models of format {number}")


WRONG = {
    "pooling": {"peak_share": 0.006, "mean_weight": 0.2, "area_weight": 0.4},
    "fusion": {"sharpness": 0.5},
    "preprocessing": {"min_side": 16, "ignored_grey": 0.25, "tile_margin": 2},
    "regions": {"fineness": 4, "core": 0.15, "faint": 0.5},
}


@pytest.mark.parametrize("number", [f"{section}.{key}" for section in WRONG for key in WRONG[section]])
def test_a_score_that_is_broken_on_purpose_is_noticed(release, number, monkeypatch):
    needs_format(release, 1)
    (section, key), read = number.split("."), manifest.from_format_1

    def misread(old):
        fields = read(old)
        fields[section][key] = WRONG[section][key]
        return fields

    monkeypatch.setattr(manifest, "from_format_1", misread)
    assert any(model_differences(release, name) for name in model_names(release) if "transformers" not in name)


def test_format_1_keeps_its_label_free_floor(release):
    """Release 1's floor starts 4 standard deviations out. No recorded image lies near enough to show that number."""
    needs_format(release, 1)
    fusion = dlmsvdd.Detector.load(release / "models" / "labelled_only")._model.scoring.fusion
    deviations = [-9 if labelled else 5 for labelled in fusion.labelled]
    cells = [np.full((1, 1), each.middle + n * each.spread) for each, n in zip(fusion.scales, deviations, strict=True)]
    assert float(fusion(cells, 1, None, None).score) == pytest.approx(1, abs=1e-3)


def score_differences(release, name, fields, tensors, folder):
    """Where the results of a model with these fields and tensors depart from the recorded model's."""
    write_folder(folder, fields, safetensors.numpy.save(tensors))
    return [line for line in model_differences(release, name, dlmsvdd.Detector.load(folder)) if ".results." in line]


def stored(release, name):
    fields, weights = read_folder(release / "models" / name)
    return fields, safetensors.numpy.load(weights)


@pytest.mark.parametrize(
    ("name", "section", "key", "wrong"),
    [
        ("fast", "pooling", "mean_weight", 0.2),
        ("fast", "pooling", "area_weight", 0.4),
        ("fast", "regions", "core", 0.15),
        ("defects_and_kinds", "fusion", "sharpness", 0.5),
        ("labelled_only", "fusion", "guard", 1000),
        ("tiles_and_mask", "pooling", "peak_share", 0.006),
        ("tiles_and_mask", "preprocessing", "tile_margin", 2),
        ("tiles_and_mask", "preprocessing", "ignored_grey", 0.25),
        ("min_defect_area", "pooling", "min_area", 0),
        ("aligned", "pooling", "filled_share", 0.25),
        ("aligned", "pooling", "filled_zone_share", 1),
        ("aligned", "search", "least_match", -1),
        ("rigid", "search", "angles", [0]),
        ("rigid", "preprocessing", "ignore_boxes", []),
    ],
)
def test_the_recorded_results_rest_on_each_stored_number(release, name, section, key, wrong, tmp_path):
    needs_format(release, 2)
    fields, tensors = stored(release, name)
    assert score_differences(release, name, fields, tensors, tmp_path) == []
    fields[section][key] = wrong
    assert score_differences(release, name, fields, tensors, tmp_path)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("allowance", "heads.0.function.allowance"),
        ("layout", "heads.1.basis"),
        ("layout", "heads.0.projection.span"),
        ("updated", "lessons.0.pardons.levels"),
        ("updated", "lessons.0.alarms.level"),
    ],
)
def test_the_recorded_results_rest_on_each_learned_tensor(release, name, tensor, tmp_path):
    needs_format(release, 2)
    fields, tensors = stored(release, name)
    tensors[tensor] = np.asarray(tensors[tensor] / 2)
    assert score_differences(release, name, fields, tensors, tmp_path)

import csv
import io
import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from dlmsvdd import Detector
from tests.parts import defect, encoded, plate, run, write

QUICK = "--preset", "fast", "--set", "image_size=64", "--set", "views.patch.bank_size=100", "--set", "epochs=0"


@pytest.mark.parametrize(
    "command",
    [
        [],
        ["train"],
        ["score"],
        ["evaluate"],
        ["threshold"],
        ["serve"],
        ["demo"],
        ["worker"],
        ["jobs", "train"],
        ["models"],
    ],
)
def test_help_does_not_import_torch(command):
    script = "import sys; sys.modules['torch'] = None; from dlmsvdd.service.cli.main import main; main()"
    shown = subprocess.check_output([sys.executable, "-c", script, *command, "--help"], text=True)
    assert "Usage" in shown and "<bool>" not in shown


def test_the_same_seed_gives_the_same_model_in_fresh_processes(root, tmp_path):
    def manifest(name, seed):
        done = run("train", root, "--out", tmp_path / name, "--seed", seed, "--set", "epochs=1", *QUICK)
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / name / "manifest.json").read_text())

    first = manifest("a", 0)
    assert manifest("b", 0) == first
    assert manifest("c", 1)["threshold"] != first["threshold"]


def test_train_prints_how_it_read_the_folders_and_what_it_skipped(call, tmp_path):
    for seed in range(10):
        write(tmp_path / "data" / "fine" / f"{seed}.png", plate(seed))
    write(tmp_path / "data" / "fine" / "cut.png", encoded(plate(0))[:100])
    arguments = "train", tmp_path / "data", "--out", tmp_path / "model", *QUICK
    code, _, err = call(*arguments)
    assert code == 2 and "--normal" in err
    code, out, err = call(*arguments, "--normal", "fine")
    assert code == 0 and "Trained on 10 good and 0 defective images; 1 skipped" in out
    for words in "fine/: 11 normal", "Skipped fine/cut.png", "extracting features", "Warning: A false-alarm rate of 5%":
        assert words in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "epoch=1"], "'epoch'"),
        (["--set", "epochs"], "KEY=VALUE"),
        (["--set", "boundary.p=1"], "boundary.p"),
        (["--set", "boundary.margin_weight=0.5"], "margin_weight"),
        (["--preset", "slow"], "preset"),
        (["--config", "none.yaml"], "none.yaml"),
    ],
)
def test_a_refused_run_leaves_the_old_model(call, root, saved, tmp_path, arguments, cause):
    folder = shutil.copytree(saved, tmp_path / "model")
    code, out, err = call("train", root, "--out", folder, *arguments)
    assert (code, out) == (2, "") and cause in err
    assert all(file.read_bytes() == (saved / file.name).read_bytes() for file in folder.iterdir())


def test_score_gives_pythons_results_and_exits_1_for_an_unreadable_image(call, saved, labelled, tmp_path):
    files = [write(tmp_path / "a.png", defect(900, (131, 203))[0]), write(tmp_path / "b.png", b"text")]
    code, out, _ = call("score", saved, *files, "--json", "--why", 2)
    assert code == 1
    assert [json.loads(line) for line in out.splitlines()] == [
        r.model_dump(mode="json") for r in labelled.score(files, why=2)
    ]
    code, out, _ = call("score", saved, files[0])
    assert code == 0 and out.startswith("anomalous") and "region [" in out


def test_names_stay_text_in_a_table_and_on_a_terminal(call, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.png", 'a,"b"\n\x1b[2J.png']
    for name in names:
        write(tmp_path / name, plate(900))
    rows = list(csv.DictReader(io.StringIO(call("score", saved, *names, "--csv")[1])))
    assert [row["file"] for row in rows] == ["'=1+1.png", names[1]]
    assert float(rows[0]["score"]) == pytest.approx(float(rows[1]["score"]), abs=1e-3)
    assert "\\n\\x1b[2J.png" in call("score", saved, *names)[1]


def test_each_image_gets_a_heat_map_of_its_own_size_and_name(call, saved, tmp_path):
    sizes = {"in/a.png": (90, 120), "in/a.bmp": (100, 80), "in/lot 2/a.png": (70, 70)}
    for name, size in sizes.items():
        write(tmp_path / name, plate(900, size))
    assert call("score", saved, tmp_path / "in", "--heatmaps", tmp_path / "out")[0] == 0
    written = {str(f.relative_to(tmp_path / "out")): Image.open(f).size for f in (tmp_path / "out").rglob("*.png")}
    assert written == {"a_heatmap.png": (80, 100), "a_heatmap-2.png": (120, 90), "lot 2/a_heatmap.png": (70, 70)}


def test_evaluate_prints_fractions_and_writes_a_report(call, saved, labelled, root, tmp_path):
    code, out, _ = call("evaluate", saved, root, "--json", "--report", tmp_path / "new" / "report.html")
    assert code == 0 and json.loads(out) == labelled.evaluate(root).model_dump(mode="json")
    assert "Recall by kind" in (tmp_path / "new" / "report.html").read_text()
    assert "of 24 good images" in call("evaluate", saved, root)[1]


def test_threshold_changes_the_rates_without_training(call, saved, labelled, tmp_path):
    folder = tmp_path / "model"
    assert call("threshold", saved, "--false-alarm-rate", 0.2, "--review-rate", 0.4, "--out", folder)[0] == 0
    assert Detector.load(folder).threshold < Detector.load(saved).threshold == labelled.threshold
    assert "20% of good images go to review" in call("threshold", folder)[1]
    code, out, err = call("threshold", folder, "--false-alarm-rate", 0.01, "--review-rate", 0)
    assert "a false-alarm rate of 4%, as there are too few good parts to promise 1%" in out  # 24 good images
    assert code == 0 and "needs 99 good examples" in err
    assert Detector.load(folder).config.review_rate is None


def test_other_refusals_exit_2_and_name_their_cause(call, saved, root, tmp_path):
    picture = root / "test" / "good" / "500.png"
    for arguments, cause in [
        (["train", tmp_path, "--out", tmp_path / "model"], "no images"),
        (["train", root, "--out", root], "not a model"),
        (["score", tmp_path, picture], "manifest.json"),
        (["score", saved, tmp_path], "no images"),
        (["score", saved, picture, "--json", "--csv"], "not both"),
        (["score", saved, picture, "--heatmaps", picture], "is a file"),
        (["evaluate", saved, root, "--report", tmp_path], "report cannot be written"),
        (["threshold", saved, "--false-alarm-rate", 2], "false_alarm_rate"),
    ]:
        code, out, err = call(*arguments)
        assert (code, out) == (2, "") and cause in err

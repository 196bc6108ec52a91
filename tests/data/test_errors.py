"""Each front end names an error's options in its own way."""

import pickle

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from dlmsvdd.errors import DataError, ServiceError
from dlmsvdd.service.api.problems import answer_errors_with_problems
from tests.data.trees import read, tree

MESSAGE = (
    "m.csv: no label is recognised as normal among '--normal'. Call the normal ones good, normal, ok or pass, "
    "name them with {}, or take every image as normal with {}"
)


@pytest.fixture
def manifest(tmp_path):
    (tree(tmp_path, "a.png") / "m.csv").write_text("path,label\na.png,--normal\n")
    return tmp_path / "m.csv"


def test_python_names_keyword_arguments_after_pickling_too(manifest):
    with pytest.raises(DataError) as refusal:
        read(manifest)
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert (str(copy), copy.args) == (MESSAGE.format("normal=NAME", "all_normal=True"), refusal.value.args)
    copy = pickle.loads(pickle.dumps(ServiceError("busy", 429)))
    assert (str(copy), copy.status) == ("busy", 429)


def test_the_command_names_flags(manifest, call, tmp_path):
    code, _, err = call("train", manifest, "--out", tmp_path / "model")
    assert code == 2 and MESSAGE.format("--normal NAME", "--all-normal") in " ".join(err.split())


def test_http_names_form_fields(manifest):
    app = FastAPI()
    answer_errors_with_problems(app)
    app.get("/")(lambda: read(manifest))
    detail = TestClient(app).get("/").json()["detail"]
    assert detail == MESSAGE.format("the field `normal` NAME", "the field `all_normal=true`")

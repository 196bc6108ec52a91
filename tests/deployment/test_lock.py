"""The images' lock file, checked without a registry."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[2]
LOCK = (CHECKOUT / "docker/constraints.txt").read_text()
DOCKERFILE = (CHECKOUT / "docker/Dockerfile").read_text()


def entries(text):
    return [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]


def test_the_lock_holds_only_exact_versions():
    assert [line for line in entries(LOCK) if not re.fullmatch(r"[a-z0-9-]+==[a-z0-9.]+", line)] == []
    assert not re.search(r"://|\s/", LOCK), "it names a host or an absolute path"


def test_the_lock_satisfies_all_that_the_images_install():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = {extra for group in re.findall(r'"\.[a-z/]*\[(.+)\]"', DOCKERFILE) for extra in group.split(",")}
    assert extras == {"transformers", "faiss-gpu", "modbus", "mqtt", "opcua", "video"}
    wanted = project["dependencies"] + entries((CHECKOUT / "docker/torch.in").read_text())
    wanted += [each for extra in extras for each in project["optional-dependencies"][extra]]
    locked = dict(line.split("==") for line in entries(LOCK))
    for requirement in map(Requirement, wanted):
        version = locked.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"{requirement} is locked at {version}: run `make lock`"


def test_every_install_in_the_dockerfile_uses_the_lock():
    installs = [line for line in entries(DOCKERFILE) if "pip install" in line]
    assert len(installs) == 5 and all("--constraint docker/constraints.txt" in line for line in installs)
    assert DOCKERFILE.index("COPY docker/constraints.txt docker/\n") < DOCKERFILE.index(installs[0])
    copied = {f"!{name}" for name in ("docker/constraints.txt", "pyproject.toml", "README.md", "dlmsvdd")}
    assert copied | {"!service", "!workers", "!packaging/edge/pyproject.toml"} <= set(
        (CHECKOUT / ".dockerignore").read_text().splitlines()
    )


def test_only_torch_and_faiss_bring_cuda_so_the_cpu_image_has_none():
    cuda = r"nvidia-.*|cuda-.*|triton"
    users = set()
    for name, note in re.findall(r"^([a-z0-9-]+)==.*\n((?: +#.*\n)+)", LOCK, re.MULTILINE):
        if re.fullmatch(cuda, name):
            users |= set(note.split()) - {"#", "via"}
    assert {name for name in users if not re.fullmatch(cuda, name)} == {"torch", "faiss-gpu"}

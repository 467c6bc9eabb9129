"""Each way to install the last commit, into an empty environment outside the checkout. Run by `make test-install`."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.install, pytest.mark.slow, pytest.mark.timeout(1800)]

HERE = Path(__file__).parent
USERS_PROGRAM = """
import feedline as fl
from feedline.vision import Decode

data = fl.file_list("train.txt").shuffle(seed=0).map(Decode(224)).batch(8)
print(len(fl.Loader(data, shard=fl.Shard(0, 2))))
data.shuffle(seed="zero")
fl.Lodaer
"""


def run(*command, cwd, status=0):
    variables = {name: value for name, value in os.environ.items() if name not in {"PYTHONPATH", "MAKEFLAGS"}}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", HERE.parents[1], ".", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(clone):
    run("make", "wheel", f"PYTHON={sys.executable}", cwd=clone)
    [wheel], [sdist] = clone.glob("dist/*.whl"), clone.glob("dist/*.tar.gz")
    return {"wheel": wheel, "sdist": sdist}


class Project:
    """A user's folder, with a new environment."""

    def __init__(self, folder):
        self.folder = folder
        run(sys.executable, "-m", "venv", ".venv", cwd=folder)

    def python(self, *arguments, status=0):
        return run(self.folder / ".venv/bin/python", *arguments, cwd=self.folder, status=status)

    def install(self, *arguments):
        self.python("-m", "pip", "install", "--no-compile", *arguments)

    def main_job(self, *arguments):
        """Gives the folder that feedline was imported from."""
        shutil.copy(HERE / "main_job.py", self.folder)
        return Path(self.python("main_job.py", *arguments).partition(" from ")[2].strip())


@pytest.fixture
def project(tmp_path):
    yield Project(tmp_path)
    shutil.rmtree(tmp_path / ".venv")


def test_the_wheel_holds_the_package_its_types_and_its_notices_and_nothing_else(clone, dist):
    sources = {name.removeprefix("src/") for name in run("git", "ls-files", "src", cwd=clone).splitlines()}
    with zipfile.ZipFile(dist["wheel"]) as wheel:
        names = {name for name in wheel.namelist() if not name.endswith("/")}
        [notice] = [wheel.read(name).decode() for name in names if name.endswith(".dist-info/licenses/NOTICE")]
    assert {"feedline/py.typed", "feedline/vision/_native.pyi"} <= sources <= names
    built = sorted(Path(name) for name in names - sources if ".dist-info/" not in name)
    assert [path.name.replace("-", ".").partition(".")[0] for path in built] == [
        "_feistel",
        "_packing",
        "_rows",
        "_native",
        "libjpeg",
    ]
    assert all(owner in notice for owner in ("Independent JPEG Group", "nanobind", "robin-map"))
    assert "manylinux" in dist["wheel"].name


def test_the_wheel_runs_on_its_own_libjpeg_and_shows_its_types_to_mypy(project, dist):
    project.install(dist["wheel"], "mypy")
    assert project.main_job("--bundled").is_relative_to(project.folder / ".venv")

    (project.folder / "train.py").write_text(USERS_PROGRAM)
    errors = project.python("-m", "mypy", "--strict", "train.py", status=1).splitlines()
    found = [(line.split(":")[1], line.split()[-1]) for line in errors if ": error:" in line]
    assert found == [("7", "[arg-type]"), ("8", "[attr-defined]")], errors


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the lowest versions have no wheels for later Pythons")
def test_the_wheel_with_the_lowest_dependencies_that_it_allows(project, clone, dist):
    needs = tomllib.loads((clone / "pyproject.toml").read_text())["project"]["dependencies"]
    project.install(dist["wheel"], *(need.replace(">=", "==") for need in needs))
    assert project.main_job().is_relative_to(project.folder / ".venv")


def test_the_sdist(project, dist):
    project.install("--no-cache-dir", dist["sdist"])
    assert project.main_job().is_relative_to(project.folder / ".venv")


def test_a_git_url(project, clone):
    project.install(f"git+{clone.as_uri()}")
    assert project.main_job().is_relative_to(project.folder / ".venv")


@pytest.mark.parametrize(
    ("options", "home"), [([], ".venv"), (["--editable"], "feedline/src")], ids=["plain", "editable"]
)
def test_a_submodule_whose_folder_has_the_packages_name(project, clone, options, home):
    run("git", "init", cwd=project.folder)
    run("git", "-c", "protocol.file.allow=always", "submodule", "add", clone, "feedline", cwd=project.folder)
    project.install(*options, "./feedline")
    assert project.main_job().is_relative_to(project.folder / home)
    assert run("git", "status", "--porcelain", cwd=project.folder / "feedline") == ""

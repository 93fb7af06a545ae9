"""The package works once installed, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from planner.errors import InputError
from planner.examples import bundled, example_path, notebook_path

ROOT = Path(__file__).parent.parent
RECORDING = ROOT / "tests" / "data" / "notebooks" / "recording.json.gz"
SHIPPED = {"planner": "planner", "data": "planner/bundled/data", "notebooks": "planner/bundled/notebooks"}
UV = os.environ.get("PLANNER_TEST_UV")


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    (built,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("wheel")), versions=["standard"])
    return built


@pytest.fixture
def git_url(tmp_path):
    """A repository of the working tree as it is now, committed or not."""
    repository = tmp_path / "repository"
    for folder in SHIPPED:
        shutil.copytree(ROOT / folder, repository / folder)
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, repository)
    run("git", "init", "-q", cwd=repository)
    run("git", "add", ".", cwd=repository)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Test", cwd=repository)
    return f"git+{repository.as_uri()}"


def test_the_wheel_holds_the_code_the_notebooks_and_the_data(wheel):
    expected = {
        f"{packaged}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, packaged in SHIPPED.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and not {"__pycache__", ".ipynb_checkpoints"} & set(path.parts)
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert "planner/bundled/notebooks/report.ipynb" in expected


def test_examples_are_found_by_name_and_only_inside_the_data():
    assert example_path() == bundled("data") / "fleet"
    scenario = min(example_path("scenarios").glob("*.yaml"))
    assert example_path(f"scenarios/{scenario.stem}") == scenario
    with pytest.raises(InputError, match="Did you mean 'fleet'"):
        example_path("flet")
    with pytest.raises(InputError, match="no example"):
        example_path("../planner")
    with pytest.raises(InputError, match="Did you mean 'report'"):
        notebook_path("reprot")


@pytest.mark.skipif(not UV, reason="installs from the package index; set PLANNER_TEST_UV to the path of uv")
@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_demo_and_report_work_when_installed_from(source, request, tmp_path):
    environment, empty = tmp_path / "environment", tmp_path / "empty"
    empty.mkdir()
    run(UV, "venv", "--python", sys.executable, environment, cwd=empty)
    run(UV, "pip", "install", "--python", environment, request.getfixturevalue(source), cwd=empty)
    scripts = environment / ("Scripts" if os.name == "nt" else "bin")
    found = run(scripts / "python", "-c", "import planner; print(planner.example_path())", cwd=empty)
    assert Path(found.strip()).is_relative_to(environment.resolve())
    run(scripts / "planner", "demo", cwd=empty)
    run(scripts / "planner", "report", RECORDING, cwd=empty)
    assert sorted(path.name for path in empty.iterdir()) == ["demo.html", "report.html"]
    assert all('data-chart="0"' in path.read_text(encoding="utf-8") for path in empty.iterdir())

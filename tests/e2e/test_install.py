"""The project works when it is installed, away from the checkout. Dependencies are borrowed, so no index is needed."""

import importlib.metadata
import shutil
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.processes import ROOT, environment
from tests.support.requirements import need

PACKAGES = ["tcc", "coordinator", "participants_template"]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*command, cwd):
    result = subprocess.run(
        command, cwd=cwd, env=environment({"PYTHONPATH": None}), capture_output=True, text=True, timeout=170
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_under(directory):
    paths = (path for package in PACKAGES for path in (directory / package).rglob("*"))
    files = {path.relative_to(directory) for path in paths if path.is_file() and "__pycache__" not in path.parts}
    return {path for path in files if not path.is_relative_to("tcc/slim")}


@pytest.fixture
def repository(tmp_path):
    """The working tree, as the only commit of a new repository."""
    git, copy = need("git", "git"), tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, copy / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    run(git, "init", cwd=copy)
    run(git, "add", ".", cwd=copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run(git, *identity, "commit", "--no-verify", "-m", "Source", cwd=copy)
    return copy


def install_and_use(requirement, home, expected_files):
    venv.create(home / "venv", symlinks=True)
    programs = home / "venv/bin"
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home / "venv"}))
    # A path in a .pth file is searched for modules, but its own .pth files, and so the checkout, are not.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(programs / "python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement, cwd=home)
    assert files_under(site) == expected_files
    location = run(programs / "python", "-c", "import coordinator; print(coordinator.__file__)", cwd=home)
    assert Path(location.strip()).is_relative_to(site)

    assert "The audit holds." in run(programs / "tcc", "demo", "--once", "--port", "0", cwd=home)
    run(programs / "tcc", "new", "billing", cwd=home)
    assert (home / "billing/README.md").is_file()


@pytest.mark.long
def test_demo_and_new_work_from_a_wheel_and_from_a_git_url(repository, tmp_path):
    expected_files = files_under(repository)
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository, cwd=tmp_path)
    sources = {"wheel": next(tmp_path.glob("*.whl")), "git": f"git+{repository.as_uri()}"}
    with ThreadPoolExecutor() as pool:  # The demo mostly waits.
        uses = [pool.submit(install_and_use, sources[name], tmp_path / name, expected_files) for name in sources]
    for use in uses:
        use.result()


# Stands in for an environment with the slim distribution's requirements alone.
WITHOUT_THE_REST = """
import sys
sys.modules.update(dict.fromkeys(["sqlalchemy", "flask", "marshmallow", "pydantic", "click", "uvloop", "alembic"]))
from tcc import *
import tcc.barrier, tcc.check
AsyncClient(), Client()
print(tcc.__file__)
"""


def needed_by(distribution, extra=""):
    """The names of all that a distribution installs, by the metadata of what is installed here."""
    names = {distribution.name.lower()}
    for requirement in map(Requirement, distribution.requires or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
            names |= needed_by(importlib.metadata.distribution(requirement.name))
    return names


def test_the_slim_distribution_is_the_library_alone(repository, tmp_path):
    site, source = tmp_path / "site", f"git+{repository.as_uri()}#subdirectory=tcc/slim"
    run(sys.executable, "-m", "pip", "install", *OFFLINE, "--no-compile", "--target", site, source, cwd=tmp_path)

    assert files_under(site) == {path for path in files_under(repository) if path.parts[0] == "tcc"}
    assert Path(run(sys.executable, "-c", WITHOUT_THE_REST, cwd=site).strip()).is_relative_to(site)
    [slim] = importlib.metadata.distributions(path=[str(site)])
    assert len(needed_by(slim)) == 8
    assert len(needed_by(slim, "sqlalchemy") | needed_by(slim, "marshmallow")) <= 12
    # Beside the full distribution, Alembic loads a plugin from each.
    run(sys.executable, "-c", "import alembic.autogenerate", cwd=site)


def test_the_command_refuses_to_mix_versions(tmp_path):
    info = tmp_path / "tcc_toolkit_slim-0.0.1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: tcc-toolkit-slim\nVersion: 0.0.1\n")
    command = [sys.executable, "-c", "from coordinator.cli import main; main()", "new", "billing"]
    result = subprocess.run(command, cwd=tmp_path, env=environment({}), capture_output=True, text=True)
    assert result.returncode == 1
    assert "tcc-toolkit-slim 0.0.1" in result.stderr

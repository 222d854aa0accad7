"""What `tcc new` writes passes its own checks, and brings a toolkit that installs."""

import subprocess
import sys
import tomllib
from importlib.metadata import distributions
from itertools import product

import pytest

from participants_template import FRAMEWORKS, KINDS, create
from tests.support.processes import ROOT, environment


def run(*arguments, cwd, **env):
    command = [sys.executable, *arguments]
    result = subprocess.run(command, cwd=cwd, env=environment(env), capture_output=True, text=True, timeout=170)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(("framework", "kind"), [("flask", "tcc"), ("fastapi", "saga"), ("django", "tcc")])
@pytest.mark.long
def test_a_new_service_passes_its_own_tests(framework, kind, tmp_path):
    create(tmp_path / "stock", framework, kind)
    run("-m", "pytest", "-q", "-x", cwd=tmp_path / "stock")


@pytest.mark.long
def test_every_new_service_passes_strict_mypy(tmp_path):
    names = []
    for framework, kind in product(FRAMEWORKS, KINDS):
        names.append(name := f"{framework}_{kind}")
        create(written := tmp_path / "written" / name, framework, kind)
        (written / name).rename(tmp_path / name)
        (written / "tests").rename(tmp_path / name / "tests")  # So that one run of mypy can check them all.
    # With MYPYPATH, mypy checks the toolkit too, which calls untyped parts of redis-py.
    run("-m", "mypy", "--strict", "--untyped-calls-exclude=redis", *names, cwd=tmp_path, MYPYPATH=ROOT)


def test_the_slim_wheel_that_a_service_depends_on_installs_without_the_server(tmp_path):
    create(service := tmp_path / "stock")
    requirement = tomllib.loads((service / "pyproject.toml").read_text())["project"]["dependencies"][0]
    requirement, site = requirement.replace("{root:uri}", service.as_uri()), tmp_path / "site"
    run("-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site, requirement, cwd=tmp_path)
    assert sorted(path.name.partition("-")[0] for path in site.iterdir()) == ["tcc", "tcc_toolkit_slim"]
    [slim] = distributions(path=[str(site)])
    assert len(slim.requires) == 3
    assert set(slim.requires) <= set((ROOT / "setup.cfg").read_text().split())
    location = run("-c", "from tcc import Participant; import tcc; print(tcc.__file__)", cwd=site, PYTHONPATH=site)
    assert location.startswith(str(site))

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from coordinator.cli.new import new
from tests.support.processes import environment


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tcc_new(*arguments):
    return CliRunner().invoke(new, arguments, catch_exceptions=False)


@pytest.mark.parametrize("framework", ["flask", pytest.param("fastapi", marks=pytest.mark.long)])
@pytest.mark.parametrize("kind", ["tcc", "saga"])
def test_a_new_service_passes_its_own_tests(framework, kind):
    assert tcc_new("stock", "--framework", framework, "--kind", kind).exit_code == 0
    command = [sys.executable, "-m", "pytest", "-q"]
    env = environment({"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1})
    tests = subprocess.run(command, cwd="stock", env=env, capture_output=True, text=True)
    assert tests.returncode == 0, tests.stdout
    assert "warning" not in tests.stdout.lower(), tests.stdout
    assert not list(Path().rglob("*.db"))


def test_the_models_alone_give_alembic_the_barriers_tables():
    tcc_new("stock")
    command = [sys.executable, "-c", "from stock.models import Base; print(*sorted(Base.metadata.tables))"]
    tables = subprocess.check_output(command, cwd="stock", env=environment({}), text=True)
    assert tables.split() == ["items", "tcc_barrier", "tcc_barrier_horizon"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Order-Service", "such as order_service"),
        ("2fast", "starting with a letter"),
        (".", "cannot name a Python package"),
        ("class", "keyword; try class_service"),
        *((name, f"hide the Python module of that name; try {name}_service") for name in ("email", "tcc", "tests")),
    ],
)
def test_an_awkward_name_gets_advice_and_no_files(name, advice):
    result = tcc_new(name)
    assert result.exit_code == 1
    assert advice in result.output
    assert not list(Path().iterdir())


def test_nothing_is_written_beside_a_file_that_would_be_overwritten():
    readme = Path("services/stock/README.md")
    readme.parent.mkdir(parents=True)
    readme.write_text("mine")
    assert f"{readme} already exists" in tcc_new("services/stock").output
    assert (list(readme.parent.iterdir()), readme.read_text()) == ([readme], "mine")
    readme.rename(readme.with_name("notes.md"))
    assert tcc_new("services/stock").exit_code == 0


def test_a_file_in_the_way_is_one_clear_line():
    Path("stock").write_text("mine")
    assert tcc_new("stock").output.startswith("Error: cannot write stock")


def test_the_toolkit_is_required_as_a_file_of_the_service_and_never_by_name_alone():
    tcc_new("stock")
    project = tomllib.loads(Path("stock/pyproject.toml").read_text())["project"]
    toolkit = [line for line in project["dependencies"] + project["optional-dependencies"]["test"] if "tcc" in line]
    assert [Path("stock", line.partition(" @ {root:uri}/")[2]).is_file() for line in toolkit] == [True, True]


def test_a_fastapi_service_asks_for_the_client_that_starlette_tests_with():
    tcc_new("stock", "--framework", "fastapi")
    project = tomllib.loads(Path("stock/pyproject.toml").read_text())["project"]
    assert "httpx2" in project["optional-dependencies"]["test"]

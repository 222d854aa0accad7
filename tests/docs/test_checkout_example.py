"""The checkout across Django, FastAPI and Redis, with the toolkit installed from its built wheels."""

import shutil
import subprocess
import sys

import pytest

from tests.support.ports import free_port
from tests.support.processes import ROOT, Process, environment


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The directories into which the full and the slim wheel are installed. Their dependencies are the test's own."""
    directory = tmp_path_factory.mktemp("wheels")
    source = directory / "source"
    for name in ("tcc", "coordinator", "participants_template"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    for name, project in ("full", source), ("slim", source / "tcc/slim"):
        python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", directory / f"{name}-wheel", project)
        [wheel] = (directory / f"{name}-wheel").iterdir()
        python("-m", "pip", "install", "--no-deps", "--no-compile", "--target", directory / name, wheel)
    return directory


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(ROOT / "docs/examples/checkout", tmp_path / "checkout")


@pytest.fixture
def variables(redis_port, redis_client):
    return {"DJANGO_SETTINGS_MODULE": "wallet.settings", "STOCK_REDIS": f"redis://127.0.0.1:{redis_port}"}


def test_an_order_is_checked_out_across_real_processes(installed, example, variables, start):
    ports = {name: free_port() for name in ("TCC", "WALLET", "DELIVERY", "STOCK")}
    paths = {"WALLET": "/wallet", "DELIVERY": "/delivery"}
    variables |= {f"{name}_URL": f"http://127.0.0.1:{port}{paths.get(name, '')}" for name, port in ports.items()}
    variables |= {"TCC_SECRET": "a secret for this test", "PYTHONPATH": installed / "slim"}
    slim = {"env": environment(variables), "cwd": example}
    assert python("-c", "import tcc; print(tcc.__file__)", **slim).startswith(str(installed / "slim"))
    python("-m", "django", "migrate", **slim)
    python("shop.py", "fill", **slim)
    commands = {
        "TCC": ["coordinator.cli", "serve"],
        "WALLET": ["uvicorn", "--factory", "django.core.asgi:get_asgi_application"],
        "DELIVERY": ["uvicorn", "delivery:app"],
        "STOCK": ["uvicorn", "stock:app"],
    }
    for name, command in commands.items():
        own = variables | {"PYTHONPATH": installed / ("full" if name == "TCC" else "slim")}
        start(Process([sys.executable, "-m", *command, "--port", ports[name]], port=ports[name], env=own, cwd=example))

    sold = "{'stock': (8, 0), 'delivery': (4, 0), 'wallet': ('80.10', '0.00')}"
    assert python("shop.py", "order-1", "19.90", **slim).splitlines() == ["committed", sold]
    outcome, levels = python("shop.py", "order-2", "500", **slim).splitlines()
    assert ("not enough money" in outcome, levels) == (True, sold)


@pytest.mark.timeout(600)
@pytest.mark.long
def test_the_checkout_survives_the_faults_of_explore(installed, example, variables):
    env = environment(variables | {"PYTHONPATH": installed / "full"})
    strict = "error::coordinator.testing.NotExplored"
    assert "1 passed" in python("-m", "pytest", "-W", strict, "-p", "no:schemathesis", env=env, cwd=example)


def test_pytest_finds_the_faults_test_inside_a_clone(variables):
    options = ["--collect-only", "-p", "no:schemathesis", "-p", "no:cacheprovider"]
    example = ROOT / "docs/examples/checkout"
    # With -P, Python leaves the working directory out of its path, as the `pytest` command does.
    found = python("-P", "-m", "pytest", *options, env=environment(variables), cwd=example)
    assert "test_the_checkout_survives_any_two_faults" in found

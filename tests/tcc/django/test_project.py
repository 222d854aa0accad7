"""Django projects in processes of their own: the manual's, and the example's wallet under `tcc check`."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.databases import new_database
from tests.support.django import database_settings
from tests.support.ports import free_port
from tests.support.processes import ROOT, Process, environment, run_tcc

SETTINGS = """
INSTALLED_APPS = ["tcc.django", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
ROOT_URLCONF = "shop.urls"
SECRET_KEY = "for tests"
"""
USE = """
import sys
from django.core.management import call_command
from shop.restocking import add_item
from shop.urls import stock
from tcc import protocol
from tcc.django.models import OutboxMessage

call_command("makemigrations", "shop", verbosity=0)
call_command("makemigrations", "tcc", check=True, dry_run=True, verbosity=0)
call_command("migrate", verbosity=0)
add_item("A1", 5)
for operation in ("try", "confirm"):
    headers = protocol.call_headers("order-7", "run", "stock", operation, "2020-01-01T00:00:00Z")
    print(stock.handle(operation, headers, b'{"sku": "A1", "quantity": 2}').status)
call_command("tcc_purge")
print(OutboxMessage.objects.count(), {"sqlalchemy", "flask", "marshmallow"} & set(sys.modules))
"""
SERVERS = {
    "wsgi": "gunicorn --workers 2 --threads 4 --bind 127.0.0.1:{} django.core.wsgi:get_wsgi_application()",
    "asgi": "uvicorn --port {} --factory django.core.asgi:get_asgi_application",
}


def manage(directory, *arguments):
    command = [sys.executable, "-m", "django", *arguments, "--settings=settings"]
    done = subprocess.run(command, cwd=directory, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_the_manual_works_without_sqlalchemy(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    (tmp_path / "settings.py").write_text(SETTINGS)
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs/django.md").read_text(), re.DOTALL):
        (tmp_path / name).write_text(code)
    output = manage(tmp_path, "shell", "--no-imports", "-c", USE)
    assert output.splitlines() == ["200", "200", "stock: 1 rows deleted", "2 set()"]
    assert "Ran 1 test" in manage(tmp_path, "test")


@pytest.mark.parametrize(("kind", "server"), [("sqlite", "wsgi"), ("postgresql", "asgi"), ("mariadb", "wsgi")])
@pytest.mark.long
def test_a_django_service_passes_every_case_of_the_checker(request, kind, server, start, tmp_path):
    shutil.copytree(ROOT / "docs/examples/checkout/wallet", tmp_path / "wallet")
    database = database_settings(new_database(request, kind, tmp_path), ATOMIC_REQUESTS=True, CONN_MAX_AGE=0)
    settings = f"from wallet.settings import *\nDATABASES = {{'default': {database}}}\n"
    (tmp_path / "settings.py").write_text(f"import pymysql\npymysql.install_as_MySQLdb()\n{settings}")
    fill = "from django.core.management import call_command as c; c('migrate'); Account(name='ann', free=100).save()"
    manage(tmp_path, "shell", "-c", fill)
    port, env = free_port(), {"DJANGO_SETTINGS_MODULE": "settings", "TCC_SECRET": "s3cret"}
    url = start(
        Process([sys.executable, "-m", *SERVERS[server].format(port).split()], port=port, env=env, cwd=tmp_path)
    ).url
    result = run_tcc(
        *("check", f"{url}/wallet", "--probe", f"{url}/accounts/ann", "--confirm", "--timeout", 60, "--rounds", 2),
        *("--payload", '{"account": "ann", "amount": 1}', "--other-payload", '{"account": "ann", "amount": 2}'),
        env=env,
    )
    assert result.returncode == 0, result.stdout
    assert "31 passed, 0 failed, 0 skipped." in result.stdout

import re
import socket
from dataclasses import fields

import pytest

from coordinator import create_app
from coordinator.settings import Settings, SettingsError, load_settings
from coordinator.web import server
from tests.support.ports import free_port
from tests.support.processes import ROOT, run_tcc


def test_arguments_beat_variables_and_variables_beat_the_file(tmp_path, monkeypatch):
    config = tmp_path / "tcc.toml"
    config.write_bytes(b'\xef\xbb\xbfport = 1\r\nworkers = 2\r\nhost-limit = 3\r\nallow_hosts = ["a", "b"]\r\n')
    monkeypatch.setenv("TCC_PORT", "11")
    monkeypatch.setenv("TCC_WORKERS", " 22\n")
    monkeypatch.setenv("TCC_TOKEN", "")

    assert load_settings(config, port="111") == Settings(port=111, workers=22, host_limit=3, allow_hosts=("a", "b"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tokn = 'x'", "tokn is not a setting; did you mean token"),
        ("token = ''", "token is empty"),
        ("port = 'http'", "port: Not a valid integer"),
        ("port = 80.5", "port: Not a valid integer"),
        ("port = ", "is not TOML"),
        ("allow_hosts = 'http://a/'", "is not a host"),
        ("read_token = 'x'", "needs a token too"),
        ("ca_file = 'nowhere.pem'", "There is no file nowhere.pem"),
    ],
)
def test_bad_file_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "tcc.toml").write_text(text)
    with pytest.raises(SettingsError, match=message):
        load_settings(tmp_path / "tcc.toml")


def test_secrets_are_not_in_the_repr():
    assert "s3cret" not in repr(Settings(token="s3cret", secret="s3cret", database="postgresql://u:s3cret@h/d"))


def test_create_app_needs_a_token_unless_told_otherwise():
    with pytest.raises(SettingsError, match="needs TCC_TOKEN"):
        create_app(database="sqlite://")


def test_every_setting_is_in_the_manual():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert listed == [setting.name for setting in fields(Settings)]


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["--port", "TAKEN"], {}, "Address already in use"),
        (["--host", "0.0.0.0"], {}, "needs a token"),
        (["--database", "what"], {}, "database URL is malformed"),
        (["--database", "sqlite:///no/such/folder.db"], {}, "unable to open database file"),
        (["--database", "sqlite:///junk"], {}, "file is not a database"),
        (["--database", "sqlite://"], {}, "would forget"),
        (["--database", "postgresql://u:s3cret@127.0.0.1:CLOSED/d"], {}, "cannot open the database"),
        (["--ca-file", "junk"], {}, "ca_file"),
        (["--client-cert", "junk"], {}, "client_cert"),
        (["--tls-cert", "junk", "--tls-key", "junk"], {}, "tls_cert"),
        ([], {"TCC_RETENTION": "7d"}, "TCC_RETENTION: Not a valid number"),
    ],
)
def test_serve_says_in_one_line_why_it_cannot_start(tmp_path, arguments, variables, message):
    (tmp_path / "junk").write_text("neither a database nor a certificate" * 9)
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        ports = {"TAKEN": str(taken.getsockname()[1]), "CLOSED": str(free_port())}
        arguments = [re.sub("TAKEN|CLOSED", lambda found: ports[found[0]], word) for word in arguments]
        result = run_tcc("serve", "--port", free_port(), *arguments, env=variables, cwd=tmp_path)

    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert message in result.stderr
    assert "s3cret" not in result.stderr


def test_several_workers_are_refused_where_they_would_be_threads(monkeypatch):
    monkeypatch.setattr(server.sysconfig, "get_config_var", {"Py_GIL_DISABLED": 1}.get)
    with pytest.raises(SettingsError, match="free-threaded"):
        server.serve(Settings(port=free_port(), workers=2))

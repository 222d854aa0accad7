"""Participants that cost next to nothing: one nginx worker, with a port for each branch."""

import tempfile
from pathlib import Path

import requests

from tests.benchmarks.contenders import Witness
from tests.support.certificates import certify
from tests.support.ports import free_port
from tests.support.processes import Process
from tests.support.requirements import need

ECHO_MODULE = Path("/usr/lib/nginx/modules/ngx_http_echo_module.so")

AT_ONCE = """return 200 '{"held":1}';"""
REFUSING = """location ~ /try$ { return 409 '{"code":"sold_out","message":"sold out"}'; } location / { return 200; }"""
NOT_FOUND = "add_header Retry-After 600 always; return 404;"  # So that retries do not disturb what is timed.
AFTER_100_MS = """location / { echo_read_request_body; echo_sleep 0.1; echo -n '{"held":1}'; }"""

_CONFIGURATION = """
{modules}
daemon off; pid nginx.pid; error_log stderr; worker_processes 1; worker_rlimit_nofile 16384;
events {{ worker_connections 16000; }}
http {{
  access_log off; default_type application/json; keepalive_requests 100000000; client_max_body_size 2m;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi;
  scgi_temp_path scgi;
  {upstream}
  server {{ listen 127.0.0.1:{port}; location / {{ stub_status; }} }}
  {servers}
}}
"""


def parent_of(child_url):
    """A participant whose try adds one child branch through the `coordinator` upstream."""
    child = f'{{"name":"child","url":"{child_url}","parent":"$http_tcc_branch","run":"$http_tcc_run"}}'
    return f"""
    location ~ /try$ {{
      rewrite ^ /v1/transactions/$http_tcc_transaction/branches break;
      proxy_pass http://coordinator; proxy_http_version 1.1; proxy_set_body '{child}';
      proxy_set_header Connection ""; proxy_set_header Host 127.0.0.1;
      add_header TCC-Children $http_tcc_branch.child;
    }}
    location / {{ return 200; }}"""


class Participants(Process):
    """`urls` has a base URL for each of the behaviours. With `tls`, `ca_file` is the authority to trust."""

    def __init__(self, directory, *behaviours, coordinator_port=None, tls=False):
        program, home = need("nginx", "nginx"), Path(tempfile.mkdtemp(dir=directory))
        is_slow = AFTER_100_MS in behaviours
        if is_slow and not ECHO_MODULE.exists():
            raise FileNotFoundError("nginx's echo module is not installed (Debian package: libnginx-mod-http-echo)")
        port, servers = free_port(), {free_port(): behaviour for behaviour in behaviours}
        upstream = f"upstream coordinator {{ server 127.0.0.1:{coordinator_port}; keepalive 256; }}"
        listen, origin, self.ca_file = "backlog=4096;", "http://127.0.0.1", home / "ca.pem"
        if tls:
            certify(home, "server", certify(home, "ca"))
            listen = f"ssl {listen} ssl_certificate server.pem; ssl_certificate_key server.key;"
            origin = "https://localhost"
        text = _CONFIGURATION.format(
            modules=f"load_module {ECHO_MODULE};" if is_slow else "",
            upstream=upstream if coordinator_port else "",
            port=port,
            servers="\n".join(f"server {{ listen 127.0.0.1:{n} {listen} {own} }}" for n, own in servers.items()),
        )
        (home / "nginx.conf").write_text(text)
        super().__init__([program, "-p", home, "-c", "nginx.conf", "-e", "stderr"], port=port)
        self.urls = [f"{origin}:{number}/service" for number in servers]
        self._readings = 0

    def calls(self):
        """How many calls have arrived so far."""
        self._readings += 1
        with requests.Session() as session:
            session.trust_env = False
            return int(session.get(self.url, timeout=10).text.splitlines()[2].split()[2]) - self._readings

    def witness(self, calls):
        return Witness("calls reached the participants", self.calls, calls, exact=False)

"""A coordinator with named tokens, and every way into it, read from the route tables."""

import re
from typing import NamedTuple

import requests

from coordinator.identity import Permission
from coordinator.settings import Settings
from coordinator.web.app import build_app
from coordinator.web.console import access
from coordinator.web.routes import ROUTES
from tcc import Client
from tcc.protocol import new_id

ROOT_TOKEN = "the-root-token"
SSO_SECRET = "known-to-the-proxy-alone"
_CHOICE = re.compile(r"<any\((.*?)\):\w+>")


class Endpoint(NamedTuple):
    method: str
    path: str
    needs: Permission | None
    all_teams: bool

    def __str__(self):
        return f"{self.method} {self.path}"

    def filled(self, **values):
        return re.sub(r"<(?:\w+:)?(\w+)>", lambda found: values.get(found[1], "none"), self.path)


def endpoints():
    """Those of the API, of DTM and of the console. A path that offers a choice gives one for each."""
    found = [Endpoint(route.method, route.path, route.needs, route.all_teams) for route in ROUTES]
    of_api = set(map(str, found))
    app = build_app(Settings(), None)
    for rule in app.url_map.iter_rules():
        if rule.endpoint not in of_api:
            declared = access.declared.get(app.view_functions[rule.endpoint], (None, False))
            choice = _CHOICE.search(rule.rule)
            paths = [_CHOICE.sub(one, rule.rule) for one in choice[1].split(", ")] if choice else [rule.rule]
            methods = sorted(rule.methods - {"HEAD", "OPTIONS"})
            found += [Endpoint(method, path, *declared) for path in paths for method in methods]
    return found


class Holder(requests.Session):
    """Somebody with a new token, or with the given one. It can stand for the coordinator in `Incidents`."""

    def __init__(self, coordinator, role=None, *, token=None, **options):
        super().__init__()
        self.trust_env = False
        self.url, self.role, self.team, self.name = coordinator.url, role, options.get("team"), f"{role}-{new_id()}"
        if role:
            self.name = (wanted := {"name": self.name, "role": role} | options)["name"]
            token = coordinator.client.request("POST", "/v1/tokens", wanted)["token"]
        self.token, self.client = token, Client(self.url, token or "", retry_for=0)
        self._csrf = self._key = None

    def close(self):
        self.client.close()
        super().close()

    @property
    def key(self):
        """For DTM's routes. Those who may not have one get a wrong one."""
        self._key = self._key or self.ask("POST", "/api/dtmsvr/key").json().get("key", "wrong")
        return self._key

    def ask(self, method, path, **options):
        """Sends the token in the way that the path takes it, and follows no redirect."""
        headers = {"Authorization": f"Bearer {self.token}"} if self.token and not path.startswith("/key/") else {}
        if path.startswith("/console") and method != "GET":
            headers["X-CSRF-Token"] = self.csrf()
        return self.request(method, self.url + path, headers=headers, allow_redirects=False, timeout=60, **options)

    def csrf(self):
        if self._csrf is None:
            self._csrf = re.search(r'name="csrf-token" content="(.*?)"', self.get(f"{self.url}/console/none").text)[1]
        return self._csrf

    def sign_in(self):
        self.post(f"{self.url}/console/sign-in", {"csrf": self.csrf(), "token": self.token}).raise_for_status()
        return self

"""The console behind a real oauth2-proxy, set up as the manual says."""

import contextlib
import re

import flask
import pytest
import requests

from coordinator.settings import SettingsError, load_settings
from coordinator.web.console import single_sign_on
from tests.support.identity_provider import CLIENT_ID, IdentityProvider
from tests.support.incidents import Incidents
from tests.support.ports import free_port
from tests.support.processes import ROOT, Process
from tests.support.requirements import need
from tests.support.teams import ROOT_TOKEN, SSO_SECRET

CLAIMED = {"X-Forwarded-Email": "nobody@example.test", "X-Forwarded-User": "nobody", "X-Forwarded-Groups": "platform"}


@pytest.fixture(scope="module")
def sign_in(company, tmp_path_factory):
    """`sign_in(groups)` gives a browser's session, whose `home` is the console behind the proxy."""
    program, port = need("oauth2-proxy", "oauth2-proxy", "conda-forge"), free_port()
    manual = re.search(r"```ini\n(.*?)```", (ROOT / "docs/security.md").read_text(), re.DOTALL)[1]
    settings = tmp_path_factory.mktemp("proxy") / "proxy.cfg"
    settings.write_text(
        manual.replace("http://tcc:8470", company.url).replace("the text of /run/secrets/sso", SSO_SECRET)
    )
    with contextlib.ExitStack() as stack:
        provider = stack.enter_context(IdentityProvider())
        options = {
            "config": settings,
            "http-address": f"127.0.0.1:{port}",
            "redirect-url": f"http://127.0.0.1:{port}/oauth2/callback",
            "provider": "oidc",
            "oidc-issuer-url": provider.url,
            "client-id": CLIENT_ID,
            "client-secret": "client-secret",
            "cookie-secret": "0123456789abcdef",
            "cookie-secure": "false",
            "email-domain": "*",
            "skip-provider-button": "true",
        }
        proxy = stack.enter_context(Process([program, *(f"--{k}={v}" for k, v in options.items())], port=port))

        def sign_in(*groups, email="zoë@example.test"):
            provider.email, provider.groups = email, list(groups)
            browser = stack.enter_context(requests.Session())
            browser.home = f"{proxy.url}/console/"
            browser.first = browser.get(browser.home)
            return browser

        yield sign_in


def abort(browser, id):
    csrf = re.search(r'name="csrf-token" content="(.*?)"', browser.first.text)[1]
    return browser.post(f"{browser.home}actions/abort", {"csrf": csrf, "previewed": id}, headers=CLAIMED)


def test_groups_give_a_role_and_a_team_and_actions_name_the_person(sign_in, holder, recorder):
    shop, other = (Incidents(holder("caller", team=team), recorder) for team in ("shop", "another"))
    own, foreign = shop.undecided(), other.undecided()
    viewer, operator, admin = sign_in("support"), sign_in("support", "on call"), sign_in("on call", "platform")

    assert abort(viewer, own).status_code == 403
    assert [one.get(f"{one.home}transactions/{foreign}").status_code for one in (viewer, operator)] == [200, 404]
    assert [one.get(f"{one.home}tokens").status_code for one in (operator, admin)] == [403, 200]
    assert operator.post(f"{operator.home}actions/abort", {"previewed": own}).status_code == 403  # No CSRF token.
    assert "Aborted 1 transaction." in abort(operator, own).text
    assert [entry["by"] for entry in shop.get(own)["audit"]] == ["sso:zoë@example.test"]
    assert admin.get(admin.home.replace("console/", "v1/transactions")).status_code == 401


@pytest.mark.parametrize("groups", [(), ("support",)])
@pytest.mark.parametrize("header", ["X-Forwarded-Groups", "x_forwarded_groups", "X-Forwarded_Groups"])
def test_a_visitor_cannot_add_a_group(sign_in, groups, header):
    browser = sign_in(*groups)

    assert browser.first.status_code == (200 if groups else 403)
    assert browser.get(f"{browser.home}tokens", headers={header: "platform"}).status_code == 403


def test_groups_that_cannot_be_read_are_named_as_the_cause(sign_in):
    first = sign_in("équipe", "platform").first
    assert (first.status_code, "names are ASCII" in first.text) == (403, True)


@pytest.mark.parametrize("password", [None, "", "wrong", SSO_SECRET[:-1], ROOT_TOKEN, "é"])
def test_the_headers_alone_open_nothing(company, password):
    basic = None if password is None else ("nobody", password)
    assert requests.get(f"{company.url}/console/", headers=CLAIMED, auth=basic).status_code == 401


def test_the_front_does_not_take_an_underscore_for_a_hyphen(company):
    def status(name):
        return requests.get(f"{company.url}/console/", headers={name: "platform"}, auth=("a", SSO_SECRET)).status_code

    assert (status("X-Forwarded-Groups"), status("X_Forwarded_Groups")) == (200, 403)


@pytest.mark.parametrize("basic", [None, ("nobody", ""), ("nobody", "None")])
def test_it_is_off_by_default(basic):
    request = flask.Request.from_values(headers=CLAIMED, auth=basic)
    assert single_sign_on.visitor(load_settings(token=ROOT_TOKEN), request) is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sso_secret": None}, "sso_groups needs sso_secret"),
        ({"sso_groups": None}, "sso_secret needs sso_groups"),
        ({"token": None}, "sso_secret needs token"),
        ({"sso_secret": "short"}, "minimum length 16"),
        ({"sso_groups": "ops"}, "is not GROUP=ROLE"),
        ({"sso_groups": "ops=root"}, "the roles are caller, viewer"),
        ({"sso_groups": "ops=admin:"}, "is not GROUP=ROLE"),
    ],
)
def test_half_a_setup_stops_the_start(settings, message):
    with pytest.raises(SettingsError, match=message):
        load_settings(**{"token": "t", "sso_secret": SSO_SECRET, "sso_groups": "ops=admin"} | settings)

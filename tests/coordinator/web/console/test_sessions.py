"""A session that has ended has ended everywhere."""

import re

import pytest
import requests

from tests.support.incidents import Incidents


def csrf(page):
    return re.search(r'name="csrf-token" content="(.*?)"', page.text)[1]


@pytest.mark.parametrize(("ending", "fields"), [("sign-out", {}), ("sign-in", {"token": "may-look"})])
def test_a_copy_of_the_cookie_ends_with_its_session(start_coordinator, database_url, recorder, ending, fields):
    first, second = (start_coordinator(database=database_url, token="may-act", read_token="may-look") for _ in "12")
    incidents, home = Incidents(first, recorder), f"{first.url}/console/"
    id, visitor, colleague = incidents.undecided(), requests.Session(), requests.Session()
    colleague.post(f"{home}sign-in", {"csrf": csrf(colleague.get(home)), "token": "may-act"})
    form = {"csrf": csrf(visitor.post(f"{home}sign-in", {"csrf": csrf(visitor.get(home)), "token": "may-act"}))}
    copied = visitor.cookies.get_dict()
    assert requests.get(f"{second.url}/console/", cookies=copied).status_code == 200

    visitor.post(home + ending, form | fields)

    for coordinator in (first, second):
        reply = requests.post(f"{coordinator.url}/console/actions/abort", form | {"previewed": id}, cookies=copied)
        assert reply.status_code == 401
    assert incidents.get(id)["state"] == "running"
    assert colleague.get(home).status_code == 200


def test_the_cookie_is_secure_behind_a_tls_proxy_that_says_nothing(start_coordinator):
    home, visitor = f"{start_coordinator(token='may-act').url}/console/", requests.Session()
    form = {"csrf": csrf(visitor.get(home)), "token": "may-act"}

    reply = visitor.post(f"{home}sign-in", form, headers={"Origin": "https://tcc.example"}, allow_redirects=False)

    assert "Secure" in reply.headers["Set-Cookie"]


def test_forms_in_other_tabs_survive_signing_in_and_out(start_coordinator):
    home, visitor = f"{start_coordinator(token='may-act').url}/console/", requests.Session()
    tabs = {page: csrf(visitor.get(home + page)) for page in ("transactions", "participants")}
    pause = {"csrf": tabs["transactions"], "participant": "stock:80", "back": "/console/participants"}

    for page, token in tabs.items():
        reply = visitor.post(f"{home}sign-in", {"csrf": token, "token": "may-act", "next": f"/console/{page}"})
        assert (reply.status_code, reply.url) == (200, home + page)
    visitor.post(f"{home}sign-out", pause)
    ended = visitor.post(f"{home}participants/pause", pause)
    assert (ended.status_code, "nothing was changed" in ended.text) == (401, True)
    assert 'name="next" value="/console/participants"' in ended.text

    stale = visitor.post(f"{home}sign-in", {"csrf": "from-another-cookie", "token": "may-act"})
    assert visitor.get(home).status_code == 401
    visitor.post(f"{home}sign-in", {"csrf": csrf(stale), "token": "may-act"})
    assert "are paused" in visitor.post(f"{home}participants/pause", pause).text

"""Headless Chromium. `page` fails its test if a page broke the content security policy or a script threw."""

import contextlib

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.requirements import need

TOKEN, READ_TOKEN = "may-act", "may-look"
PATIENCE_MILLISECONDS = 60_000
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


# Playwright runs an event loop in the tests' thread, so it must not outlive the module: `asyncio.run` would refuse.
@pytest.fixture(scope="module")
def browser():
    path = need("chromium", "chromium")
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@pytest.fixture
def new_page(browser):
    """`new_page(color_scheme="dark", viewport={...})` opens a page with cookies of its own."""
    faults = []

    def note(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    with contextlib.ExitStack() as stack:

        def new_page(**options):
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.set_default_timeout(PATIENCE_MILLISECONDS)
            page.on("console", note)
            page.on("pageerror", lambda error: faults.append(str(error)))
            return page

        yield new_page
    assert not faults


@pytest.fixture
def page(new_page):
    return new_page()


def sign_in(page, url, token):
    """Opens a console page of a coordinator that has a token."""
    page.goto(url)
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Sign out").wait_for()


def press(page, name):
    """Clicks the first button or link of this name."""
    page.get_by_role("button", name=name, exact=True).or_(page.get_by_role("link", name=name, exact=True)).first.click()

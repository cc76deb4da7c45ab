"""Chromium in front of a real gateway and compiler, with a key, and a scripted worker."""

import pytest

from tests.gateway.served.conftest import script, start_gateway  # noqa: F401
from tests.gateway.served.scripted import ScriptedWorker
from tests.playground.browser import Playground, chromium

KEY = "sk-playground-0123456789"


@pytest.fixture(scope="package")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="package")
def gateway(script, start_gateway):  # noqa: F811
    with (
        ScriptedWorker(script) as worker,
        start_gateway("--worker", f"smol={worker.address}", "--api-key", KEY) as server,
    ):
        yield server
        assert "Traceback" not in server.output, server.output


@pytest.fixture(scope="package")
def tab(browser):
    """One for all tests, as a new tab takes longer than most of them."""
    return Playground(browser.new_page(reduced_motion="reduce"))


@pytest.fixture
def blank(tab):
    """A tab as it was new. No test may leave an uncaught error, or break the Content-Security-Policy."""
    page = tab.page
    page.set_viewport_size({"width": 1280, "height": 800})
    page.emulate_media(color_scheme="light")
    tab.sent.clear()
    tab.faults.clear()
    yield tab
    page.unroute_all(behavior="ignoreErrors")
    page.evaluate("() => { if (origin !== 'null') { localStorage.clear(); sessionStorage.clear(); } }")
    assert not tab.faults


@pytest.fixture
def playground(blank, gateway):
    """The page is open in the Text mode, with the key."""
    if not blank.page.url.startswith(gateway.url):
        blank.page.goto(gateway.url)
    # As a user who comes back has them. Typing them would take half a second in every test.
    remember = "key => { sessionStorage['mortise:/:key'] = key; localStorage['mortise:/:mode'] = 'text'; }"
    blank.page.evaluate(remember, KEY)
    return blank.open(gateway.url)

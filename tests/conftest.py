"""Real parts, each started when a test first asks for it."""

import contextlib

import pytest

from dashboard.sandbox.controlplane import ControlPlane
from dashboard.sandbox.stage import Stage
from tests.support import browser as chromium
from tests.support import services


@pytest.fixture(scope="session")
def plane():
    """The control plane that this worker's tests share. Use unique names, and disturb nothing cluster-wide."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="session")
def stage(plane):
    with Stage(plane.admin) as stage:
        yield stage


@pytest.fixture(scope="module")
def private_plane():
    """A control plane for one module, whose tests may break it."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="module")
def private_stage(private_plane):
    with Stage(private_plane.admin) as stage:
        yield stage


@pytest.fixture(scope="session")
def postgres():
    with services.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with services.Redis() as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    """One module's only: Playwright keeps an event loop running on this thread, which would break async tests."""
    with chromium.launch() as browser:
        yield browser


@pytest.fixture
def new_page(browser):
    """Opens pages, each with its own cookies. The test fails if any leaves something in `page.errors`."""
    pages = []

    def open_page(**options):
        pages.append(chromium.open_page(browser, **options))
        return pages[-1]

    yield open_page
    errors = [error for page in pages for error in page.errors]
    for page in pages:
        with contextlib.suppress(Exception):
            page.context.close()
    assert not errors


@pytest.fixture
def page(new_page):
    return new_page()

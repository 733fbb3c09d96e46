import os
import shutil

import pytest

from dashboards.browsing import Tab
from service.conftest import _default_settings, browser, client, http, lab, postgres_server, project, served

__all__ = ["_default_settings", "browser", "client", "http", "lab", "postgres_server", "project", "served"]


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("OPGAUGE_TEST_NO_SKIPS") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as launched:
        yield launched


@pytest.fixture(scope="module")
def context(chromium):
    """One for a whole file, so that Plotly's script is fetched and compiled once."""
    with chromium.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(60_000)
        yield context


@pytest.fixture
def tab(context):
    context.clear_cookies()
    with context.new_page() as page:
        tab = Tab(page)
        yield tab
    assert tab.errors == []
    assert tab.strays == []

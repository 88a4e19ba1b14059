"""Chromium fixture for HTML page tests. Import `chromium_page` to register the `page` fixture."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def launch_chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if executable is None:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        # Disable DNS resolution, so that Chromium's background requests cannot leave the machine.
        browser = driver.chromium.launch(
            executable_path=executable, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        yield browser
        browser.close()


@pytest.fixture(name="page")
def chromium_page():
    with launch_chromium() as browser:
        yield browser.new_page()

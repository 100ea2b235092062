"""Headless Chromium, which can reach only this machine."""

import shutil
from contextlib import contextmanager

import pytest

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic"
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def chromium_page(width):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("this needs chromium")
    options = [*QUIET.split(), ONLY_LOOPBACK, "--no-first-run"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=options)
        yield browser.new_page(viewport={"width": width, "height": 1000})

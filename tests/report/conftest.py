import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def _browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def visit(_browser):
    """Opens a file offline, and holds it to what every page promises."""
    page, events = _browser.new_page(offline=True), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))

    def opened(path):
        events.clear()
        page.goto(address := path.resolve().as_uri())
        assert events == [address]
        assert page.locator("script, iframe, link, a").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        for width in (360, 1200):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield opened
    page.close()

"""Opens a report in the system's Chromium, headless, and holds it to working offline."""

import base64
import contextlib
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--disable-gpu",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


class Report:
    """An open page, with the errors that it logged and the requests that it tried to make."""

    def __init__(self, page, address):
        self.page, self.errors, self.requests = page, [], []
        page.on("console", self._logged)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self._asked(request.url, address))
        page.goto(address)

    def _logged(self, message):
        if message.type in ("error", "warning"):
            self.errors.append(message.text)

    def _asked(self, url, address):
        if url.partition("#")[0] != address and not url.startswith("data:"):
            self.requests.append(url)

    def shown(self, picker):
        """The ids of the picker's panels that can be seen."""
        panels = self.page.locator(f".picker:has(> .controls > #{picker}) > .panel:visible")
        return panels.evaluate_all("panels => panels.map(panel => panel.id)")

    def pick(self, picker, index):
        """Chooses from the list, as a reader would, and returns the one panel that then shows."""
        self.page.select_option(f"#{picker}", index=index)
        assert self.shown(picker) == [f"{picker}-{index}"]
        return self.page.locator(f"#{picker}-{index}")

    def screenshot(self, path, selector=None):
        if selector:
            self.page.locator(selector).screenshot(path=path)
        else:
            self.page.screenshot(path=path, full_page=True)


@contextlib.contextmanager
def open_report(path, width=1150):
    """Yields a `Report`. On leaving, asserts no console error, request or broken image."""
    binary = os.environ.get("CALM_CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
    if binary is None:
        stop = pytest.fail if os.environ.get("CALM_REQUIRE_BROWSER") == "1" else pytest.skip
        stop("Chromium is not installed: install it, or give its path as CALM_CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=binary, args=_QUIET)
        with contextlib.closing(browser):
            page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
            page.set_default_timeout(180_000)
            report = Report(page, Path(path).resolve().as_uri())
            yield report
            broken = page.evaluate(
                "[...document.images].filter(image => !image.naturalWidth).map(image => image.alt)"
            )
    found = {"errors": report.errors, "requests": report.requests, "broken images": broken}
    assert not any(found.values()), found


def svg_text(svg):
    """The lines of text in an SVG file, joined by spaces. Fails if it is not well formed."""
    lines = ElementTree.fromstring(svg).iterfind(".//{*}text")
    return " ".join("".join(line.itertext()) for line in lines)


def figure_texts(html):
    """The text of each SVG image that a page embeds."""
    images = re.findall(r"data:image/svg\+xml;base64,([\w+/=]+)", html)
    return [svg_text(base64.b64decode(image)) for image in images]

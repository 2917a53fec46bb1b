"""Open a page in Chromium and check it. Also a script: python -m tests.browser PAGE."""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True}
DESKTOP = {"viewport": {"width": 1280, "height": 720}}


@contextmanager
def opened(path, **options):
    """The page. By the end it must have shown no error, made no request and not overflowed."""
    from playwright.sync_api import sync_playwright

    address, faults = Path(path).resolve().as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        page = browser.new_page(**options)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda r: r.url.startswith(("data:", address)) or faults.append(r.url))
        page.goto(address)
        yield page
        width = page.evaluate("document.documentElement.scrollWidth")
        browser.close()
    assert not faults, faults
    assert width <= options["viewport"]["width"]


def check(path):
    """The page's text, once its figures have been seen to be described and to be drawn."""
    with opened(path, **PHONE) as page:
        figures = page.locator("svg:visible").evaluate_all(
            "all => all.map(svg => svg.getBBox().width > 200 && svg.ariaLabel.length > 20)"
        )
        text = page.inner_text("body")
    assert figures and all(figures)
    assert Path(path).stat().st_size < 3e6
    return text


if __name__ == "__main__":
    print(check(sys.argv[1]).splitlines()[0])

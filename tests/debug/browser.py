"""Opens pages in a headless Chromium, and fails on any error or request that they make."""

import contextlib

from tests.debug.drawn import installed

FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
# Resolves once the page has been painted, and so its charts drawn.
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


@contextlib.contextmanager
def chromium():
    path = installed("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@contextlib.contextmanager
def opened(browser, file, **options):
    url, faults = file.resolve().as_uri(), []
    tab = browser.new_page(viewport={"width": 1500, "height": 900}, offline=True, **options)
    tab.set_default_timeout(20_000)
    tab.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    tab.on("pageerror", lambda error: faults.append(error.stack))
    tab.on("request", lambda request: request.url != url and faults.append(f"asked for {request.url}"))
    try:
        tab.goto(url)
        tab.evaluate(PAINTED)
        yield tab
        tab.evaluate(PAINTED)
    finally:
        tab.close()
        assert not faults, faults

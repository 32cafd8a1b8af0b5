"""Real Chromium, which reaches nothing but loopback, and calls to the pool as its owner."""

import contextlib
import json
import os
import shutil
import urllib.request

from playwright.sync_api import expect, sync_playwright

URL, TOKEN = os.environ["MITTEN_URL"], os.environ["MITTEN_TOKEN"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
NO_DNS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*"
expect.set_options(timeout=60_000)


def call(method, path, body=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(f"{URL}/v1/{path}", data, {"Authorization": f"Bearer {TOKEN}"}, method=method)
    return json.load(urllib.request.urlopen(request))


@contextlib.contextmanager
def chromium():
    """It fails if a page has had an error, other than a request that was refused or not answered."""
    errors = []

    def note(line):
        if not any(usual in line.text for usual in ["status of 40", "status of 503", "net::ERR_", "no answer"]):
            errors.append(line.text)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*QUIET, NO_DNS])
        # A person would accept the pool's own certificate by hand.
        context = browser.new_context(viewport={"width": 1400, "height": 900}, has_touch=True, ignore_https_errors=True)
        context.set_default_timeout(60_000)
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("console", note)
        yield context
    assert not errors, errors

"""Times the web page on a small local pool and on one of 1,000 real workers and 10,000 jobs.

target/tools/bin/python benches/page.py target/release/mitten
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright

OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*"]
IDLE_SECONDS = 20


def mitten(home: str, *arguments: str) -> Any:
    env = {"PATH": os.environ["PATH"], "MITTEN_HOME": home}
    return json.loads(subprocess.check_output([sys.argv[1], "--json", *arguments], env=env))


def call(pool: dict[str, str], path: str, body: object = None) -> Any:
    headers = {"Authorization": f"Bearer {pool['MITTEN_TOKEN']}"}
    data = json.dumps(body).encode() if body else None
    return json.load(urllib.request.urlopen(urllib.request.Request(f"{pool['MITTEN_URL']}/v1/{path}", data, headers)))


def fill(home: str, workers: int, jobs: int) -> dict[str, str]:
    hosts = ",".join(f"n{number}:/r{number // 20}" for number in range(max(workers // 4, 1)))
    keys = {"pool.min-workers": workers, "pool.max-workers": workers, "local.hosts": hosts, "worker.vcores": 1}
    mitten(home, "pool", "start", *(f"-Dmitten.{key}={value}" for key, value in keys.items()))
    pool: dict[str, str] = mitten(home, "pool", "env")
    while call(pool, "pool")["profiles"][0]["idle_workers"] < workers:
        time.sleep(0.5)
    for number in range(jobs):
        call(pool, "jobs", {"command": ["sleep", "1"], "name": f"job {number}", "tags": [f"t{number % 500}"]})
    while call(pool, "pool")["unfinished_jobs"]:
        time.sleep(0.5)
    return pool


def master_seconds(home: str) -> float:
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if b"\0master\0" in (process / "cmdline").read_bytes() and home in (process / "environ").read_text():
                return int((process / "schedstat").read_text().split()[0]) / 1e9
        except OSError:
            continue
    raise LookupError("the master is gone")


def measure(page: Page, home: str, pool: dict[str, str], jobs: int) -> dict[str, str]:
    def median_ms(undo: Callable[[], object], action: Callable[[], object], selector: str, text: str) -> str:
        times = []
        for _ in range(9):
            undo()
            page.wait_for_timeout(300)
            started = time.perf_counter()
            action()
            page.wait_for_function(
                "([it, text]) => document.querySelector(it)?.textContent.includes(text)", arg=[selector, text]
            )
            times.append(time.perf_counter() - started)
        return f"{1000 * statistics.median(times):.0f} ms"

    page.goto(pool["MITTEN_URL"])
    page.get_by_label("Token").fill(pool["MITTEN_TOKEN"])
    page.keyboard.press("Enter")
    tag, link = page.locator("[name=tag]"), page.locator("#jobs a").first
    figures = {
        "load, until all is drawn": median_ms(lambda: None, page.reload, "#warmth", f"of {jobs:,} jobs"),
        "open a job": median_ms(lambda: link.press("Escape"), lambda: link.press("Enter"), "#facts", "succeeded"),
        "filter by tag": median_ms(lambda: tag.fill("none"), lambda: tag.fill("t7"), "#jobs", "job 7"),
    }
    tag.fill("")
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")

    def busy() -> tuple[float, float]:
        metrics = {metric["name"]: metric["value"] for metric in devtools.send("Performance.getMetrics")["metrics"]}
        return metrics["TaskDuration"], master_seconds(home)

    before = busy()
    page.wait_for_timeout(1000 * IDLE_SECONDS)
    for name, start, end in zip(("the page's thread", "the master"), before, busy(), strict=True):
        figures[f"{name}, while it is left open"] = f"{100 * (end - start) / IDLE_SECONDS:.1f}% of a core"
    page.screenshot(path=f"target/page-{jobs}.png")
    return figures


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
    for size, count in (4, 20), (1000, 10_000):
        with tempfile.TemporaryDirectory() as folder, browser.new_context(bypass_csp=True) as context:
            try:
                address, tab = fill(folder, size, count), context.new_page()
                tab.set_viewport_size({"width": 1400, "height": 900})
                for label, figure in measure(tab, folder, address, count).items():
                    print(f"{size:,} workers, {count:,} jobs: {label}: {figure}", flush=True)
            finally:
                mitten(folder, "pool", "stop", "--now")

"""Uses the page in real Chromium, by keyboard alone. The pool has two hosts with a worker of two slots each.

page.py URL STEP...    starts at URL, and takes the steps that are named
"""

import re
import sys

from browser import TOKEN, URL, call, chromium
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def tab_to(target):
    for _ in range(150):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {target}")


def press(target, *keys):
    tab_to(target)
    for key in keys:
        page.keyboard.press(key)


def sign_in():
    expect(page.get_by_label("Token")).to_be_focused()
    assert page.url == f"{URL}/"
    page.keyboard.type("wrong\n")
    expect(page.locator("#trouble")).to_contain_text("the token is not this pool's")
    page.keyboard.type(f"{TOKEN}\n")
    expect(page.locator("#jobs")).to_contain_text("No jobs yet")


def read_jobs():
    script = {"command": 'echo "$M"; echo "$M" >&2; exit 3', "env": {"M": MARKUP}}
    hostile = call("POST", "jobs?wait=60", script | {"name": MARKUP, "tags": [MARKUP]})["id"]
    for number in range(29):
        last = call("POST", "jobs?wait=60", {"command": "true", "name": f"n{number}"})["id"]
    expect(page.locator("#warmth")).to_contain_text("96.6% of 30 jobs started warm")
    expect(page.locator("#jobs tr")).to_have_count(25)
    press(page.get_by_role("button", name="Older"), "Enter")
    expect(page.locator("#jobs tr")).to_have_count(5)
    press(page.get_by_role("combobox", name="State"), "f")
    expect(page.locator("#jobs tr")).to_have_count(1)
    expect(page.locator("#jobs td").nth(1)).to_have_text(MARKUP)
    press(page.get_by_role("link", name=hostile), "Enter")
    expect(page.locator("#log")).to_have_text(MARKUP)
    expect(page.locator("#facts")).to_contain_text(f"exited with code 3\n{MARKUP}")
    assert page.locator("main img, main script").count() == 0
    page.keyboard.press("Escape")
    expect(page.locator("#job")).to_be_hidden()
    expect(page.get_by_role("link", name=hostile)).to_be_focused()
    press(page.get_by_role("combobox", name="State"), "Home")

    press(page.locator("#lanes"), "ArrowLeft")
    expect(page.locator("#span")).to_contain_text(f"{last} · n28")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#span")).to_contain_text("n27")
    page.keyboard.press("Enter")
    expect(page.locator("#facts")).to_contain_text(re.compile("n27.*started warm"))


def change_jobs():
    hog = call("POST", "jobs", {"command": "echo task $MITTEN_TASK_INDEX; sleep 600", "tasks": 4})["id"]
    expect(page.locator("#queues tr", has_text="default")).to_contain_text("100%60%100%")
    expect(page.locator("#workers tr")).to_have_text([re.compile("/r1n1.*1 busy"), re.compile("/r2n2.*1 busy")])
    waiting = call("POST", "jobs", {"command": "true"})["id"]
    link = page.get_by_role("link", name=waiting)
    tab_to(link)
    # It keeps the focus while a newer job pushes it down.
    newer = call("POST", "jobs", {"command": "true", "vcores": 2})["id"]
    expect(page.locator("#jobs tr").first).to_contain_text(newer)
    expect(link).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#facts")).to_contain_text("is at its max-workers of 2")
    press(page.get_by_label("Priority"), "Control+a", "7", "Enter")
    expect(page.locator("#facts")).to_contain_text("root.default, priority 7")
    press(page.get_by_label("Move to"), "End", "Tab", "Enter")
    expect(page.locator("#facts")).to_contain_text("root.small, priority 7")

    press(page.get_by_role("link", name=hog), "Enter")
    expect(page.locator("#log")).to_have_text("task 0")
    press(page.get_by_role("link", name="Log of task 2"), "Enter")
    expect(page.locator("#log")).to_have_text("task 2")
    # As Spark's page links to an executor's log.
    page.goto(f"{page.url}&task=1&attempt=1&stream=stdout")
    expect(page.locator("#log")).to_have_text("task 1")
    press(page.get_by_label("Move to"), "End", "Tab", "Enter")
    expect(page.locator("#refusal")).to_contain_text("would put root.small over its maximum")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page.get_by_role("button", name="Kill"), "Enter")
    expect(page.locator("#facts")).to_contain_text("killed, exit code 137")
    assert call("GET", f"jobs/{waiting}?wait=60")["state"] == "succeeded"


def see_backoff():
    call("POST", "jobs", {"command": "sleep 600", "hosts": ["n1"], "strict": True})
    skipped = call("POST", "jobs", {"command": "true", "hosts": ["n1"], "strict": True, "vcores": 2})["id"]
    expect(page.locator("#queues tr", has_text="default")).to_contain_text(skipped)


def see_warning():
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#warning")).to_contain_text("run `kinit` and `mitten pool renew`", timeout=180_000)


with chromium() as context:
    page = context.new_page()
    page.goto(sys.argv[1])
    for step in sys.argv[2:]:
        globals()[step]()

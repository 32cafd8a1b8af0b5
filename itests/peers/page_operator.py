"""Uses the page as an operator does, on a local pool with the host n1. MITTEN names the binary.

page_operator.py STEP...    takes the steps that are named, each in a tab of its own
"""

import json
import os
import pathlib
import re
import shlex
import signal
import subprocess
import sys

from browser import TOKEN, URL, call, chromium
from playwright.sync_api import expect

OWNER = {name: value for name, value in os.environ.items() if name not in ["MITTEN_URL", "MITTEN_TOKEN"]}
COLD_PIXELS = """canvas => {
  const [red, green, blue] = getComputedStyle(canvas).outlineColor.match(/\\d+/g).map(Number);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const isCold = (at) => data[4 * at] === red && data[4 * at + 1] === green && data[4 * at + 2] === blue;
  const places = [...Array(data.length / 4).keys()].filter(isCold);
  return places.map((at) => ({ x: at % canvas.width, y: Math.floor(at / canvas.width) }));
}"""


def mitten(arguments):
    return subprocess.check_output([os.environ["MITTEN"], *shlex.split(arguments)], env=OWNER, text=True).strip()


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator("#pool")).to_be_visible()


def tab(fragment="", token=TOKEN, url=URL, width=1400):
    page = context.new_page()
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{url}/#{fragment}")
    sign_in(page, token)
    return page


def run(**job):
    return call("POST", "jobs?wait=120", job)["id"]


def start(**job):
    return call("POST", "jobs", job)["id"]


def gate(name):
    return f"until [ -e {pathlib.Path(name).absolute()} ]; do sleep 0.05; done"


def find_a_cold_start():
    cold = run(command="true", name="the first")
    for _ in range(60):
        run(command="true")
    page = tab("window=3600")
    expect(page.locator("#warmth")).to_contain_text("of 61 jobs")
    pixels = page.locator("#canvas").evaluate(COLD_PIXELS)
    assert len(pixels) >= 3 * 25, pixels
    page.locator("#canvas").tap(position=pixels[len(pixels) // 2])
    expect(page.locator("#span")).to_contain_text(re.compile(f"{cold} · the first.*started cold"))
    assert "job=" not in page.url
    page.locator("#canvas").tap(position=pixels[len(pixels) // 2])
    expect(page.locator("#job-title")).to_contain_text(cold)
    page.locator("#workers .chips i").tap()
    expect(page.locator("#tip")).to_contain_text("idle, default")
    expect(page.locator("#usage tr").last).to_contain_text(re.compile(r"\(all\)61.*98.3%"))


def find_a_failure():
    job = run(command="echo out $MITTEN_TASK_INDEX; echo why >&2; test $MITTEN_TASK_INDEX != 117", tasks=120)
    page = tab(f"job={job}")
    expect(page.locator("#log")).to_have_text("out 117")
    page.get_by_role("link", name="task 117 on n1").click()
    expect(page.locator("#log")).to_have_text("why")
    page.get_by_label("Show").select_option("failed")
    expect(page.locator("#tasks tr")).to_have_text([re.compile("117.*failed.*n1")])


def read_a_dag():
    first = {"name": "first", "command": "true", "memory_mb": 100, "tasks": 2}
    second = {"name": "second", "after": ["first"], "command": "echo late >&2; false", "memory_mb": 200, "vcores": 2}
    page = tab(f"job={run(stages=[first, second])}")
    expect(page.locator("#facts")).to_contain_text("first: succeeded; 2 succeeded; each 100 MB and 1 vcore")
    expect(page.locator("#facts")).to_contain_text("second: failed; 1 failed; each 200 MB and 2 vcores")
    page.get_by_role("link", name="task 0 of stage second on n1").click()
    expect(page.locator("#log")).to_have_text("late")
    expect(page.locator("#log-title")).to_have_text("Log of stage second, task 0, attempt 1")


def read_a_long_log():
    whole = "".join(f"€€€ {number}\n" for number in range(1, 50_001))
    job = run(command="[ $MITTEN_TASK_INDEX = 0 ] || seq -f '€€€ %.0f' 50000", tasks=2)
    page = tab(f"job={job}&task=1")
    log, earlier = page.locator("#log"), page.get_by_role("button", name="Show earlier")
    expect(log).to_contain_text("€€€ 50000")
    assert log.evaluate("box => box.scrollTop + box.clientHeight >= box.scrollHeight - 4")
    assert mitten(page.locator("#log-advice").text_content().split("mitten ")[1]) == whole.strip()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.path().read_text() == whole
    while earlier.is_visible():
        shown = log.text_content()
        earlier.click()
        expect(log).not_to_have_js_property("textContent", shown)
    assert log.text_content() == whole
    flood = run(command="echo kept; head -c 257M /dev/zero >&2")
    page.goto(f"{URL}/#job={flood}")
    expect(page.locator("#facts")).to_contain_text("Some was dropped")


def follow_logs_in_many_tabs():
    job = start(command=f"echo one; {gate('second')}; echo two; {gate('never')}")
    pages = [tab(f"job={job}") for _ in range(7)]
    for page in pages:
        expect(page.locator("#log")).to_have_text("one")
    pathlib.Path("second").touch()
    for page in pages:
        expect(page.locator("#log")).to_have_text("one two")
    call("DELETE", f"jobs/{job}")


def stay_with_a_log():
    script = f"echo task $MITTEN_TASK_INDEX; [ $MITTEN_TASK_INDEX = 0 ] || {{ {gate('fail')}; false; }}"
    page = tab(f"job={start(command=script, tasks=2)}", width=800)
    expect(page.locator("#log")).to_have_text("task 0")
    expect(page.locator("#job-title")).to_be_in_viewport()
    pathlib.Path("fail").touch()
    expect(page.get_by_role("link", name="task 1 on n1")).to_be_visible()
    expect(page.locator("#log-title")).to_have_text("Log of task 0, attempt 1")


def act_on_the_job_that_is_shown():
    left, shown = (start(command=gate("never")) for _ in range(2))
    page = tab(f"job={left}")
    page.on("dialog", lambda dialog: dialog.accept())
    expect(page.get_by_label("Priority")).to_have_value("0")
    mitten(f"priority {left} 5")
    expect(page.get_by_label("Priority")).to_have_value("5")
    page.evaluate("job => { location.hash = `job=${job}`; document.getElementById('kill').click(); }", shown)
    expect(page.locator("#job-title")).to_contain_text(shown)
    page.get_by_role("button", name="Kill").click()
    expect(page.locator("#facts")).to_contain_text("killed")
    assert call("GET", f"jobs/{left}")["state"] == "running"
    call("DELETE", f"jobs/{left}")


def keep_filters():
    wanted, _ = run(command="false", name="Nightly load", tags=["a&b"]), run(command="false", name="other")
    page = tab()
    page.get_by_label("Search").fill("nightly l")
    page.get_by_role("combobox", name="State").select_option("failed")
    page.get_by_role("combobox", name="Queue").select_option("root.default")
    page.get_by_role("searchbox", name="Tag").fill("a&b")
    page.get_by_role("combobox", name="By").select_option("tag")
    page.reload()
    expect(page.locator("#jobs a")).to_have_text([wanted])
    expect(page.get_by_role("combobox", name="Queue")).to_have_value("root.default")
    expect(page.get_by_role("searchbox", name="Tag")).to_have_value("a&b")
    expect(page.locator("#usage")).to_contain_text("a&b")
    page.goto(f"{URL}/#search={wanted}")
    expect(page.get_by_role("combobox", name="State")).to_have_value("")
    expect(page.locator("#jobs a")).to_have_text([wanted])


def change_users():
    ann, bob = (json.loads(mitten(f"--json token create {user}")) for user in ["ann", "bob"])
    job = start(command="while sleep 0.1; do echo $WORD; done", env={"WORD": "private"}, user="ann")
    page = tab(f"job={job}", ann["token"])
    expect(page.locator("header")).to_contain_text("Signed in as ann")
    expect(page.locator("#log")).to_contain_text("private")
    mitten(f"token revoke {ann['id']}")
    expect(page.get_by_label("Token")).to_be_visible()
    assert "private" not in page.content() and job not in page.url
    sign_in(page, bob["token"])
    expect(page.locator("header")).to_contain_text("Signed in as bob")
    page.get_by_role("link", name=job).click()
    expect(page.locator("#log-trouble")).to_contain_text("is ann's")
    call("DELETE", f"jobs/{job}")


def outlast_the_master():
    """One tab is on the master's own address, and one on the gateway's. The next master has another, and then that."""
    token, job = mitten("token create eve --admin"), start(command=f"echo one; {gate('back')}; echo two; sleep 600")
    direct, relayed = (tab(f"job={job}", token, url) for url in [URL, os.environ["GATEWAY"]])
    expect(relayed.locator("#log")).to_have_text("one")
    expect(direct.locator("#log")).to_have_text("one")
    mitten(f"priority {job} 1")
    os.kill(int(os.environ["MASTER"]), signal.SIGKILL)
    expect(direct.locator("#trouble")).to_contain_text('"mitten pool start" starts it')
    assert "YARN" not in direct.locator("#trouble").text_content()
    direct.get_by_role("button", name="Set").click()
    expect(direct.locator("#refusal")).to_contain_text("may not have been done")
    mitten("pool start")
    pathlib.Path("back").touch()
    expect(relayed.locator("#log")).to_have_text("one two")
    expect(relayed.locator("#trouble")).to_be_empty()
    mitten("pool stop --now")
    mitten(f"pool start -D mitten.master.port={URL.split(':')[-1]}")
    expect(direct.locator("#facts")).to_contain_text("killed")
    expect(direct.locator("#log")).to_have_text("one two")
    expect(direct.locator(".alert:visible")).to_have_count(0)


with chromium() as context:
    for step in sys.argv[1:]:
        globals()[step]()
        for opened in context.pages:
            opened.close()

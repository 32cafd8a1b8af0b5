"""Makes the same calls to a real ResourceManager and to a pool, with yarn-api-client and with curl, and compares
the statuses, field names and types. Whatever the pool leaves out must be named in the manual.

    yarn_api.py RM_URL ARCHIVE_URL TIMESTAMP
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

from yarn_api_client import ResourceManager

RM_URL, ARCHIVE, TIMESTAMP = sys.argv[1:]
POOL_URL = os.environ["MITTEN_URL"]
MANUAL = (Path(__file__).parents[2] / "docs/yarn-api.md").read_text()
XML = ["-H", "Accept: application/xml"]

# Both clients find the token here, so that nothing but the base URL differs.
Path("netrc").write_text(f"machine {urlsplit(POOL_URL).hostname} login any password {os.environ['MITTEN_TOKEN']}\n")
os.environ["NETRC"] = "netrc"


def until(check):
    deadline = time.monotonic() + 180
    while not check():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def shape(value, path=()):
    """Every path in a JSON value or an XML element, with its type."""
    if isinstance(value, ElementTree.Element):
        path = (*path, value.tag)
        return {(path, str(value.attrib))}.union(*(shape(child, path) for child in value))
    if isinstance(value, dict):
        return {(path, "object")}.union(*(shape(item, (*path, name)) for name, item in value.items()))
    if isinstance(value, list):
        return {(path, "array")}.union(*(shape(item, path) for item in value))
    return {(path, type(value).__name__)}


def context(identifier, tag, command):
    variables = {"A": "1 {{Z}}", "B": "$A<CPS>${C}", "C": 'it\'s \\"q\\" $(echo hi)', "Z": "z"}
    archive = {"resource": ARCHIVE, "type": "ARCHIVE", "visibility": "APPLICATION", "size": 1, "timestamp": TIMESTAMP}
    return {
        "application-id": identifier,
        "application-name": "<report> & co",
        "application-type": "SHELL",
        "application-tags": {"tag": [tag.upper()]},
        "queue": "etl",
        "priority": 3,
        "max-app-attempts": 1,
        "unmanaged-AM": False,
        "keep-containers-across-application-attempts": False,
        "resource": {"memory": 256, "vCores": "1"},
        "am-container-spec": {
            "commands": {"command": command},
            "environment": {"entry": [{"key": key, "value": value} for key, value in variables.items()]},
            "local-resources": {"entry": [{"key": "env", "value": archive}]},
        },
    }


def session(url, name):
    """Returns, for each call, the shape of its answer and what must be equal."""
    seen, client, tag = {}, ResourceManager([url], timeout=120), f"drop-in-{os.getpid()}"

    def note(label, response, *equal):
        seen[label] = (shape(response.data), equal)
        return response.data

    def curl(label, path, *flags, body=None):
        flags = [*flags, "--data-binary", body] if body else flags
        kind = "application/xml" if body and body.startswith("<") else "application/json"
        command = ["curl", "-sS", "--netrc-file", "netrc", "-H", f"Content-Type: {kind}", *flags]
        trailer = ["-w", "\n%{http_code} %{content_type}", f"{url}/ws/v1/cluster{path}"]
        text, _, status = subprocess.check_output(command + trailer, text=True).rpartition("\n")
        document = ElementTree.fromstring(text) if text.startswith("<?xml") else json.loads(text or "null")
        seen[label] = (shape(document), status.split(";")[0])
        return document

    def app(identifier):
        return client.cluster_application(identifier).data["app"]

    first = note("new", client.cluster_new_application())["application-id"]
    result = Path(f"{name}.txt").absolute()
    command = "echo '{{A}}' \\\"$B\\\" \\$(cat env/word) ${CONTAINER_ID##*_} 1><LOG_DIR>/mine"
    command += f" && cp <LOG_DIR>/mine {result}"
    note("submit", client.cluster_submit_application(context(first, tag, f"{command}; sleep 600")))
    until(lambda: result.exists() and result.read_text())
    seen["expansion"] = (set(), result.read_text())
    assert result.read_text() == "1 z 1 z:it's q hi unpacked 000001\n", result.read_text()
    curl("submit again", "/apps", body=json.dumps(context(first, tag, "false")))

    same = ("name", "applicationType", "applicationTags", "priority", "finalStatus", "allocatedMB", "runningContainers")
    note("running", client.cluster_application(first), [app(first)[field] for field in same])
    note("attempts", client.cluster_application_attempts(first))
    note("info", client.cluster_information())
    note("metrics", client.cluster_metrics())
    note("scheduler", client.cluster_scheduler())
    node = note("nodes", client.cluster_nodes(["RUNNING"]))["nodes"]["node"][0]["id"]
    note("node", client.cluster_node(node))
    queue = client.cluster_scheduler_queue("etl")
    assert client.cluster_scheduler_queue_availability(client.cluster_queue_partition(queue, ""), 100)
    for path in [
        "",
        "/info/",
        "/metrics",
        "/scheduler",
        "/nodes",
        "/nodes?states=lost",
        f"/apps?applicationTags={tag}",
    ]:
        curl(f"XML {path}", path, *XML)
    for path in ["", "/appattempts", "/state", "/priority", "/queue"]:
        curl(f"XML app{path}", f"/apps/{first}{path}", *XML)

    changed = client.cluster_change_application_priority(first, 500)
    note("reprioritise", changed, changed.data, client.cluster_get_application_priority(first).data)
    note("move", client.cluster_change_application_queue(first, "default"))
    note("queue", client.cluster_get_application_queue(first), app(first)["queue"].split(".")[-1])
    curl(
        "XML reprioritise",
        f"/apps/{first}/priority",
        "-XPUT",
        *XML,
        body="<applicationpriority><priority>1</priority></applicationpriority>",
    )
    curl("not a kill", f"/apps/{first}/state", "-XPUT", body='{"state": "FINISHED"}')
    curl("kill", f"/apps/{first}/state", "-XPUT", body='{"state": "KILLED", "diagnostics": "too slow"}')
    until(lambda: app(first)["state"] == "KILLED" and app(first)["allocatedMB"] == -1)
    curl("kill again", f"/apps/{first}/state", "-XPUT", body='{"state": "KILLED"}')
    note("client kill", client.cluster_application_kill(first), client.cluster_application_state(first).data)
    note("killed", client.cluster_application(first), "too slow" in app(first)["diagnostics"], app(first)["progress"])
    curl("late priority", f"/apps/{first}/priority", "-XPUT", body='{"priority": 2}')

    second = curl("XML new", "/apps/new-application", "-XPOST", *XML).findtext("application-id")
    body = f"""<application-submission-context><application-id>{second}</application-id>
      <max-app-attempts>2</max-app-attempts><resource><memory>256</memory><vCores>1</vCores></resource>
      <application-tags><tag>{tag}</tag><tag>x</tag></application-tags><am-container-spec>
      <environment><entry><key>CODE</key><value>7</value></entry></environment><commands>
      <command>echo oops 1&gt;&lt;LOG_DIR&gt;/stderr; exit $CODE</command></commands></am-container-spec>
    </application-submission-context>"""
    curl("XML submit", "/apps", body=body)
    until(lambda: app(second)["state"] == "FAILED")
    tries = client.cluster_application_attempts(second)
    said = [words in app(second)["diagnostics"] for words in ("exitCode: 7", "oops")]
    note("failed", tries, len(tries.data["appAttempts"]["appAttempt"]), app(second)["finalStatus"], said)
    assert said == [True, True]

    stale = context("", tag, "true")
    stale["am-container-spec"]["local-resources"]["entry"][0]["value"]["timestamp"] = 1
    for label, wrong in {"no such queue": context("", tag, "true") | {"queue": "nowhere"}, "stale file": stale}.items():
        doomed = client.cluster_new_application().data["application-id"]
        curl(label, "/apps", body=json.dumps(wrong | {"application-id": doomed, "application-tags": None}))
        until(lambda doomed=doomed: app(doomed)["state"] == "FAILED")
    huge = context(client.cluster_new_application().data["application-id"], tag, "true")
    curl("too large", "/apps", body=json.dumps(huge | {"resource": {"memory": 999_999, "vCores": 1}}))
    curl("no id", "/apps", body="{}")

    started = app(second)["startedTime"]
    filters = [
        {}, {"states": ["KILLED", "RUNNING"]}, {"state": "FAILED"}, {"final_status": "KILLED"}, {"user": "nobody"},
        {"application_types": ["shell"]}, {"name": "<report> & co"}, {"started_time_begin": started},
        {"started_time_end": started - 1}, {"finished_time_end": 1}, {"queue": "etl"},
        {"de_selects": ["resourceRequests"]},
    ]  # fmt: skip
    for chosen in filters:
        listed = client.cluster_applications(application_tags=[tag], **chosen)
        found = sorted([first, second].index(app["id"]) for app in listed.data["apps"].get("app", []))
        note(f"list by {list(chosen)}", listed, found)
    assert len(client.cluster_applications(limit=1).data["apps"]["app"]) == 1
    wrong = [
        "?states=x",
        "?finalStatus=x",
        "?limit=0",
        "?startedTimeBegin=5&startedTimeEnd=1",
        "/x",
        "/application_1_1",
    ]
    for path in [*(f"/apps{path}" for path in wrong), "/nodes?states=x", "/nodes/x:1"]:
        curl(f"error {path}", path)
        curl(f"XML error {path}", path, *XML)
    return seen


real, pool = session(RM_URL, "real"), session(POOL_URL, "pool")
faults, left_out = [], set()
for label, (their_shape, theirs) in real.items():
    our_shape, ours = pool[label]
    if ours != theirs:
        faults.append(f"{label}: {ours!r}, but YARN gives {theirs!r}")
    # YARN gives no tracking link until an ApplicationMaster has registered.
    faults += [f"{label}: YARN has no {it}" for it in our_shape - their_shape if it[0][-1:] != ("trackingUrl",)]
    paths = {path for path, _ in our_shape}
    left_out |= {path[-1] for path, _ in their_shape if path not in paths and path[:-1] in paths}
if unlisted := left_out - set(re.findall(r"`(\w+)`", MANUAL)):
    faults.append(f"left out, but not in the manual: {sorted(unlisted)}")
assert not faults, "\n".join(faults)
print(f"{len(real)} calls compared")

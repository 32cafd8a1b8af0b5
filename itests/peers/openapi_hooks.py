"""Steers schemathesis to jobs that exist, and away from waiting and from files outside its own folder."""

import itertools
import os

import schemathesis

ENDED, HOG = os.environ["JOBS"].split()
IDS = itertools.cycle([ENDED, HOG, None])


def confine(value):
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            confine(item)
        elif name in ("input", "output", "source") and isinstance(item, str) and "/" in item:
            value[name] = f"{os.getcwd()}/made-up/{item}"


@schemathesis.hook
def before_call(_context, case, _kwargs):
    confine([case.body])
    if isinstance(case.query, dict) and isinstance(case.query.get("wait"), int | float) and case.query["wait"] > 0:
        case.query["wait"] = 0.001
    if "id" in (case.path_parameters or {}):
        # Ids also come from replies. The hog must keep made-up commands from running, so no log but one ever ends.
        job = next(IDS) or case.path_parameters["id"]
        follows = isinstance(case.query, dict) and "follow" in case.query
        case.path_parameters["id"] = ENDED if follows or (job == HOG and case.method != "GET") else job

"""Ordinary jobs: submitting one, waiting for it, reading its logs and killing it."""

from __future__ import annotations

import math
import os
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlencode

from ._address import Address, Known, finder_for
from ._errors import JobFailed
from ._files import Source, attach_all
from ._http import Connection

_POLL_S = 20.0


class Client:
    """The way to one pool. Any thread may use it.

    With no arguments it finds the pool as `mitten run` does. Otherwise give the name of a `pool`, or a `url` and a
    `token`, and the file that has the master's `certificate` if no authority has signed that.
    """

    def __init__(
        self,
        pool: str | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        certificate: Source | None = None,
    ) -> None:
        if url is not None and token is not None and pool is None:
            known = Known(Address(url, token, Path(certificate).read_text() if certificate else None))
        elif (url, token, certificate) != (None, None, None):
            raise TypeError("give either a pool's name, or both its url and a token")
        self._finder = known if url is not None else finder_for(pool)
        self._connections = threading.local()
        name = Connection(self._finder, patience_s=0).json("GET", "/v1/pool")["name"]
        if isinstance(self._finder, Known):
            self._finder.name = name

    def submit(
        self,
        command: str | Sequence[Source] | None = None,
        *,
        files: Iterable[Source] = (),
        archives: Iterable[Source] = (),
        **fields: Any,
    ) -> Job:
        """Submits a shell script, or a program and its arguments. `fields` are those of the HTTP API's jobs.

        `files` and `archives` are sent along as by `--file` and `--archive`.
        """
        if command is not None:
            fields["command"] = command if isinstance(command, str) else [os.fspath(word) for word in command]
        return self._submit({**fields, "files": self._attach(files, False) + self._attach(archives, True)})

    def job(self, id: str) -> Job:
        """Returns a job that has been submitted already."""
        return Job(self, id)

    def _attach(self, sources: Iterable[Source], unpack: bool) -> list[dict[str, Any]]:
        return attach_all(self._connection(), sources, unpack)

    def _submit(self, job: dict[str, Any]) -> Job:
        return Job(self, self._connection().json("POST", "/v1/jobs", job, {"Idempotency-Key": uuid.uuid4().hex})["id"])

    def _connection(self) -> Connection:
        """Returns this thread's own connection. A process that was forked gets a new one."""
        own: dict[str, Connection] = vars(self._connections)
        key = str(os.getpid())
        if key not in own:
            own[key] = Connection(self._finder)
        return own[key]


class Job:
    """A job in a pool. Its descriptions are dictionaries, as the HTTP API has them."""

    def __init__(self, client: Client, id: str) -> None:
        self.id = id
        self._client = client
        self._route = f"/v1/jobs/{quote(id, safe='')}"

    def __repr__(self) -> str:
        return f"<mitten.Job {self.id}>"

    def status(self) -> dict[str, Any]:
        """Describes the job as it is now."""
        return self._ask("GET")

    def wait(self, timeout: float | None = None, *, check: bool = True) -> dict[str, Any]:
        """Describes the job once it has ended. With `check`, it raises `JobFailed` unless the job has succeeded.

        It raises `TimeoutError` after `timeout` seconds, and the job goes on.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            job = self._ask("GET", f"?wait={min(max(deadline - time.monotonic(), 0), _POLL_S):.3f}")
            if job["ended_at"] and check and job["state"] != "succeeded":
                raise JobFailed(describe_end(job), job)
            if job["ended_at"]:
                return job
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {self.id} is still {job['state']} after {timeout} s")

    def logs(self, task: int = 0, *, stream: Literal["stdout", "stderr"] = "stdout", stage: str | None = None) -> str:
        """Returns what one task has written so far."""
        query = urlencode({"task": task, "stream": stream, **({"stage": stage} if stage else {})})
        return self._client._connection().request("GET", f"{self._route}/logs?{query}").body.decode(errors="replace")

    def kill(self) -> dict[str, Any]:
        """Kills the job, if it has not ended, and describes it."""
        return self._ask("DELETE")

    def _ask(self, method: str, rest: str = "", body: object = None) -> dict[str, Any]:
        reply: dict[str, Any] = self._client._connection().json(method, self._route + rest, body)
        return reply


def describe_end(job: dict[str, Any]) -> str:
    text = f"job {job['id']} {'was killed' if job['state'] == 'killed' else 'has ' + job['state']}"
    if failure := job.get("failure"):
        task = "" if failure.get("task") is None else f"task {failure['task']} "
        source = f"; its input was {failure['input']}" if failure.get("input") else ""
        text += f": {task}{failure['reason']}{source}\n{failure['stderr_tail']}"
    return text.rstrip()

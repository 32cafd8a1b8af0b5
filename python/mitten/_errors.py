"""What can go wrong."""

from __future__ import annotations

import concurrent.futures
from typing import Any


class Error(Exception):
    """The base of Mitten's own errors."""


class Unreachable(Error):
    """No pool was found, or its master did not answer in time."""


class Refused(Error):
    """The master has refused a request, with this HTTP `status`."""

    def __init__(self, detail: str, status: int = 0) -> None:
        super().__init__(detail)
        self.status = status


class JobFailed(Error):
    """A job has failed or was killed. `job` is what the HTTP API says of it."""

    def __init__(self, message: str, job: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.job = job or {}


class BrokenExecutor(Error, concurrent.futures.BrokenExecutor):
    """The executor's job has ended, or its processes cannot start. It runs no more calls."""


class CallKilled(Error):
    """The process that ran a call has ended in the middle of it."""


class ValueTooLarge(Error, ValueError):
    """A call or its result is over the limit, once it is pickled."""


class RemoteError(Error):
    """The traceback of a call, as text. It is the `__cause__` of the call's exception.

    It stands in for an exception that cannot be pickled.
    """

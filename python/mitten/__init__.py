"""Run Python calls and jobs in a Mitten pool."""

from ._client import Client, Job
from ._errors import BrokenExecutor, CallKilled, Error, JobFailed, Refused, RemoteError, Unreachable, ValueTooLarge
from ._executor import Executor

__all__ = [
    "BrokenExecutor",
    "CallKilled",
    "Client",
    "Error",
    "Executor",
    "Job",
    "JobFailed",
    "Refused",
    "RemoteError",
    "Unreachable",
    "ValueTooLarge",
]

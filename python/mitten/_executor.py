"""A `concurrent.futures.Executor` whose calls run in a pool."""

from __future__ import annotations

import concurrent.futures
import itertools
import os
import sys
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from . import _bundle
from ._calls import Call, Future
from ._client import Client, Job
from ._files import Source, upload
from ._protocol import dump
from ._session import Limits, Session

if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P")
T = TypeVar("T")

# The most tasks, and the most retries of each, that a job with a lease can have.
_MAX_WORKERS = 10_000
_MAX_RETRIES = 100
# `map` hands over so many calls at a time, so that the first ones run while it pickles the rest.
_MAP_STEP = 512
_DASK_WORKERS = 256


class Executor(concurrent.futures.Executor):
    """Runs calls in up to `max_workers` processes of one `job`. By default, only the job's queue limits them.

    `files` and `archives` are sent along as by `--file` and `--archive`. Calls run in `python` if that is given, and
    otherwise in the first of these that a node has: an archive's `bin/python`, the caller's Python, and `python3`.
    A process that has had no call for `idle_s` gives its room back. So do all, `lease_s` after the caller has died.
    `pool` is a pool's name or a `Client`. The other arguments are the job's fields of the same names.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        pool: str | Client | None = None,
        name: str | None = None,
        queue: str | None = None,
        priority: int | None = None,
        tags: Sequence[str] = (),
        profile: str | None = None,
        memory_mb: int | None = None,
        vcores: int | None = None,
        resources: Mapping[str, int] | None = None,
        hosts: Sequence[str] = (),
        racks: Sequence[str] = (),
        strict: bool = False,
        env: Mapping[str, str] | None = None,
        files: Iterable[Source] = (),
        archives: Iterable[Source] = (),
        python: str | None = None,
        idle_s: float = 10,
        lease_s: float = 30,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        client = pool if isinstance(pool, Client) else Client(pool)
        unpacked = client._attach(archives, True)
        program = {"source": upload(client._connection(), _bundle.archive()), "name": _bundle.NAME}
        job = {
            "command": _bundle.command(python, [archive["name"] for archive in unpacked]),
            "tasks": 0,
            "lease_s": lease_s,
            "retries": _MAX_RETRIES,
            "keep_warm": {},
            "files": [program, *client._attach(files, False), *unpacked],
            "env": {_bundle.PATH_VARIABLE: _bundle.search_path(), **(env or {})},
            "name": name or f"python {os.path.basename(sys.argv[0])}"[:60].strip(),
            "queue": queue,
            "priority": priority,
            "tags": tags,
            "profile": profile,
            "memory_mb": memory_mb,
            "vcores": vcores,
            "resources": dict(resources or {}),
            "hosts": hosts,
            "racks": racks,
            "strict": strict,
        }
        self.job: Job = client._submit(job)
        self._session = Session(self.job, Limits(min(max_workers or _MAX_WORKERS, _MAX_WORKERS), idle_s, lease_s))
        self._last_function = b""
        # Dask reads this attribute, and submits so many calls at a time.
        self._max_workers = max_workers or _DASK_WORKERS
        weakref.finalize(self, self._session.close)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> concurrent.futures.Future[T]:
        """Schedules `fn(*args, **kwargs)`. The function and its arguments are pickled before this returns."""
        call = Call(self._pickled(fn), (kwargs or None, *args))
        future: Future[T] = Future(call, self._session.withdraw)
        if self._add([call]):
            call.announce()
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Works as in the standard library. Calls are batched by how long they take, so `chunksize` is ignored."""
        for name, size in [("chunksize", chunksize), ("buffersize", buffersize)]:
            if size is not None and size < 1:
                raise ValueError(f"{name} must be at least 1")
        deadline = None if timeout is None else time.monotonic() + timeout
        function = self._pickled(fn)
        unsubmitted = (Call(function, (None, *arguments)) for arguments in zip(*iterables))
        first = itertools.islice(unsubmitted, buffersize)
        calls: deque[Call] = deque()
        self._add([])
        while step := list(itertools.islice(first, _MAP_STEP)):
            self._add(step)
            calls.extend(step)
        return self._results(calls, unsubmitted, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. The job ends once those that are left are done."""
        self._session.close(cancel=cancel_futures)
        if wait:
            self._session.finish()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> Literal[False]:
        if isinstance(error, KeyboardInterrupt):
            self._session.give_up("was interrupted")
        elif isinstance(error, Exception) or (isinstance(error, SystemExit) and error.code):
            last_words = "".join(traceback.format_exception(kind, error, trace))
            self._session.close(failure=(f"ended with {type(error).__name__} in its caller", last_words))
        self.shutdown()
        return False

    def _pickled(self, function: Callable[..., Any]) -> bytes | Exception:
        try:
            pickled = dump(function, "the function")
        except Exception as error:
            return error
        # Calls that share the very same bytes carry them once in a batch.
        last = self._last_function
        self._last_function = pickled = last if pickled == last else pickled
        return pickled

    def _add(self, calls: list[Call]) -> bool:
        """Queues the calls, and returns whether any of them has failed already."""
        sound = [call for call in calls if call.outcome is None]
        self._session.add(sound)
        return len(sound) < len(calls)

    def _results(self, calls: deque[Call], unsubmitted: Iterator[Call], deadline: float | None) -> Iterator[Any]:
        try:
            while calls:
                if calls[0].outcome is None:
                    timeout = None if deadline is None else deadline - time.monotonic()
                    if not self._session.await_outcome(calls[0], timeout):
                        raise concurrent.futures.TimeoutError
                if further := next(unsubmitted, None):
                    self._add([further])
                    calls.append(further)
                yield calls.popleft().result()
        finally:
            for call in calls:
                self._session.withdraw(call)

"""The threads behind an executor: one sends batches, one takes replies, and one holds the job's lease."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ._calls import Call
from ._client import Job, describe_end
from ._dispatch import Dispatcher
from ._errors import BrokenExecutor, Error, Refused
from ._http import Connection
from ._mail import POLL_S, Mailbox, Message, Party
from ._printing import Printer
from ._protocol import SPARE_BYTES

# While calls wait, the number of workers that is asked for doubles this often.
_GROWTH_S = 0.1
# If so many processes fail before any has greeted, none will ever start.
_MAX_FALSE_STARTS = 3
_MAX_MESSAGES = 1000
_RELEASE_PATIENCE_S = 10


@dataclass(frozen=True)
class Limits:
    max_workers: int
    idle_s: float
    lease_s: float


class Session:
    def __init__(self, job: Job, limits: Limits) -> None:
        self.job, self._limits, self._process = job, limits, os.getpid()
        self._dispatcher = Dispatcher()
        self._lock = threading.RLock()
        self._to_send, self._to_lease, self._progress = (threading.Condition(self._lock) for _ in range(3))
        self._wanted = 0
        self._false_starts: int | None = 0
        self._is_closed = False
        self._broken: BrokenExecutor | None = None
        # What the job is to fail with: a reason that any user may read, and last words for its own user.
        self._failure: tuple[str, str] | None = None
        self._is_announcing = False
        # The master tells of attempts' ends only once the holder has read its mail.
        self._inbox = Mailbox(Connection(job._client._finder), job.id)
        self._inbox.exchange([], 0)
        self._receiver, _, self._holder = map(self._start, [self._receive, self._send, self._hold])
        atexit.register(self.finish)

    def add(self, calls: list[Call]) -> None:
        with self._lock:
            if self._broken:
                raise BrokenExecutor(*self._broken.args)
            if self._is_closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._dispatcher.add(calls)
            self._to_send.notify()
            if self._wanted < min(self._limits.max_workers, 2, self._dispatcher.open_calls):
                self._to_lease.notify()

    def withdraw(self, call: Call) -> bool:
        with self._lock:
            is_withdrawn = self._dispatcher.withdraw(call)
            self._note_progress()
            return is_withdrawn

    def await_outcome(self, call: Call, timeout: float | None) -> bool:
        with self._lock:
            return self._progress.wait_for(lambda: call.outcome is not None, timeout)

    def close(self, *, cancel: bool = False, failure: tuple[str, str] | None = None) -> None:
        """Takes no more calls. The job ends once those that it has are done."""
        with self._lock:
            self._is_closed, self._failure = True, self._failure or failure
            unsent = self._dispatcher.unsent() if cancel else []
            # The calls of `map` have no futures.
            futures = [call.future for call in unsent if call.future or not self._dispatcher.withdraw(call)]
            self._note_progress()
        for future in filter(None, futures):
            future.cancel()

    def finish(self) -> None:
        """Closes, and waits for the job's end. An interruption gives up the calls that are left."""
        if os.getpid() != self._process:
            return
        self.close()
        if threading.current_thread() in (self._receiver, self._holder):
            return
        try:
            self._holder.join()
        except KeyboardInterrupt:
            self.give_up("was interrupted")
            self._release()
            raise

    def give_up(self, reason: str, last_words: str = "") -> None:
        self._break(f"job {self.job.id} {reason}\n{last_words}".rstrip(), (reason, last_words))

    def _start(self, work: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except BaseException as error:
                self._break(self._explain(error), ("lost its executor", repr(error)))

        thread = threading.Thread(target=run, name=f"mitten{work.__name__}", daemon=True)
        thread.start()
        return thread

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, Refused) and error.status == 409 and not self._is_over():
            with contextlib.suppress(Error):
                return describe_end(Connection(self.job._client._finder, patience_s=0).json("GET", self.job._route))
        return str(error) if isinstance(error, Error) else repr(error)

    def _break(self, message: str, failure: tuple[str, str]) -> None:
        with self._lock:
            if self._is_over():
                return
            self._broken, self._failure = BrokenExecutor(message), failure
            self._dispatcher.fail_all(self._broken)
            calls, self._is_announcing = self._dispatcher.take_announcements(), True
        self._announce(calls)

    def _is_over(self) -> bool:
        return self._broken is not None or (self._is_closed and not self._dispatcher.open_calls)

    def _note_progress(self) -> None:
        self._progress.notify_all()
        if self._is_over():
            self._to_lease.notify()
            self._to_send.notify()

    def _announce(self, calls: list[Call]) -> None:
        """Tells futures their outcomes. Their callbacks are the user's code, so no lock is held meanwhile."""
        for call in calls:
            call.announce()
        with self._lock:
            self._is_announcing = False
            self._note_progress()

    def _send(self) -> None:
        outbox = Mailbox(Connection(self.job._client._finder), self.job.id)
        while True:
            with self._lock:
                self._to_send.wait_for(lambda: self._dispatcher.has_batch() or self._is_over())
                if self._is_over():
                    return
                batches = self._dispatcher.take_batches()
            parcel: list[Message] = []
            size = 0
            for party, batch in batches:
                body = pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)
                if parcel and (size + len(body) > SPARE_BYTES or len(parcel) == _MAX_MESSAGES):
                    outbox.send(parcel)
                    parcel, size = [], 0
                parcel.append(Message(party, body))
                size += len(body)
            if parcel:
                outbox.send(parcel)

    def _receive(self) -> None:
        printer, is_unsure = Printer(), False
        while not self._is_over():
            messages, is_new_master = self._inbox.exchange([], 0 if is_unsure else POLL_S)
            for party, body, is_notice in messages:
                if is_notice:
                    printer.forget(party)
                    self._on_end(party, body)
                    continue
                reply = pickle.loads(body)
                printer.show(party, reply, (sys.stdout, sys.stderr))
                with self._lock:
                    self._false_starts, self._is_announcing = None, True
                    self._dispatcher.on_reply(party, reply, time.monotonic())
            # What an attempt has said before its end is taken first.
            is_unsure |= is_new_master
            running = self._running_attempts() if is_unsure and not messages else None
            with self._lock:
                if running is not None:
                    self._dispatcher.keep_only(running)
                    is_unsure = False
                calls, self._is_announcing = self._dispatcher.take_announcements(), True
                if self._dispatcher.has_batch():
                    self._to_send.notify()
            self._announce(calls)

    def _on_end(self, party: Party, body: bytes) -> None:
        notice = json.loads(body)
        state, reason = notice["attempt"]["state"], f"{notice['attempt']['reason']}, on {notice['attempt']['host']}"
        with self._lock:
            self._is_announcing = True
            self._dispatcher.on_end(party, state, reason)
            if state == "failed" and self._false_starts is not None:
                self._false_starts += 1
        if self._false_starts == _MAX_FALSE_STARTS:
            self.give_up(f"cannot start Python: it {reason}", notice["stderr_tail"])

    def _running_attempts(self) -> set[Party]:
        running: set[Party] = set()
        query = "/tasks?state=running"
        page = self.job._ask("GET", query)
        while True:
            for task in page["tasks"]:
                running.update((task["index"], it["number"]) for it in task["attempts"] if it["state"] == "running")
            if not page["next"]:
                return running
            page = self.job._ask("GET", f"{query}&cursor={page['next']}")

    def _hold(self) -> None:
        try:
            self._renew_until_over()
        except Error as error:
            self._break(str(error), ("lost its executor", str(error)))
        with self._lock:
            self._to_lease.wait_for(lambda: not self._is_announcing)
        self._release()
        atexit.unregister(self.finish)

    def _renew_until_over(self) -> None:
        said, renewal_due = None, 0.0
        while True:
            with self._lock:
                if self._is_over():
                    return
                now, dispatcher = time.monotonic(), self._dispatcher
                stop = [
                    {"task": task, "attempt": attempt}
                    for task, attempt in dispatcher.dismiss(now - self._limits.idle_s)
                ]
                grown = min(self._limits.max_workers, dispatcher.demand(), max(2, 2 * self._wanted))
                self._wanted = max(grown, min(len(dispatcher.workers), self._limits.max_workers))
                wish = {"tasks": self._wanted, "stop": stop}
                status = {"message": f"{dispatcher.ended_calls} calls have ended, and {dispatcher.open_calls} have not"}
            if now >= renewal_due:
                self.job._ask("PUT", "/lease", {**wish, "status": status})
                renewal_due = now + self._limits.lease_s / 5
            elif wish != said:
                self.job._ask("PUT", "/lease", wish)
            said = wish
            with self._lock:
                if not self._is_over() and (self._wanted or not dispatcher.open_calls):
                    self._to_lease.wait(_GROWTH_S if self._wanted or stop else renewal_due - time.monotonic())

    def _release(self) -> None:
        """Gives the job's lease back. If the master cannot be reached, the lease lapses instead."""
        connection, route = Connection(self.job._client._finder, patience_s=_RELEASE_PATIENCE_S), self.job._route
        ending: dict[str, object] = {
            "tasks": 0,
            "status": {"message": f"{self._dispatcher.ended_calls} calls have ended"},
        }
        if self._failure:
            ending["failure"] = {
                "reason": self._failure[0][:256],
                "exit_code": 1,
                "stderr_tail": self._failure[1][-1500:],
            }
        with contextlib.suppress(Error):
            connection.json("PUT", f"{route}/lease", ending)
            connection.json("DELETE", f"{route}/lease?wait=15")

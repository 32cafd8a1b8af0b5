"""Which worker runs which calls, and how many workers are wanted. It does no IO, and reads no clock."""

from __future__ import annotations

from collections import deque
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

from ._calls import Call
from ._errors import CallKilled
from ._mail import Party
from ._protocol import CRASHED, KILLED, MAX_BATCH_CALLS, SPARE_BYTES, Batch, Outcome, Reply

# A batch is sized to take this long: enough to hide a round trip, and short enough to share the last calls evenly.
_BATCH_S = 0.01
_MAX_LOSSES = 5


@dataclass
class Worker:
    idle_since: float
    batch: int = 0
    # A call leaves its place once it has an outcome.
    calls: list[Call | None] = field(default_factory=list)
    open_calls: int = 0
    # Whether the batch has to be sent again.
    is_due: bool = False


class Dispatcher:
    def __init__(self) -> None:
        self.workers: dict[Party, Worker] = {}
        # The calls that have no outcome yet, and those that have one.
        self.open_calls = self.ended_calls = 0
        self._queue: deque[Call] = deque()
        self._dismissed: set[Party] = set()
        self._announcements: list[Call] = []
        self._last_batch = 0
        self._batch_calls = 1

    def add(self, calls: list[Call]) -> None:
        self._queue.extend(calls)
        self.open_calls += len(calls)

    def withdraw(self, call: Call) -> bool:
        """Cancels a call, unless it is too late for that."""
        if call.is_sent or call.outcome is not None:
            return False
        call.outcome, call.function, call.arguments = CancelledError(), b"", b""
        self.open_calls -= 1
        return True

    def unsent(self) -> list[Call]:
        return [call for call in self._queue if call.outcome is None]

    def has_batch(self) -> bool:
        return any(it.is_due or (self._queue and not it.open_calls) for it in self.workers.values())

    def take_batches(self) -> list[tuple[Party, Batch]]:
        share = -(-len(self._queue) // max(len(self.workers), 1))
        batches = []
        # The order is always the same, so that spare workers stay idle and are let go.
        for party, worker in self.workers.items():
            if not worker.open_calls and (calls := self._take_calls(min(share, self._batch_calls))):
                self._last_batch += 1
                worker.batch, worker.calls, worker.open_calls = self._last_batch, [*calls], len(calls)
                worker.is_due = True
            if worker.is_due and worker.open_calls:
                pickled = [(call.function, call.arguments) if call else (b"", b"") for call in worker.calls]
                batches.append((party, Batch(worker.batch, pickled)))
            worker.is_due = False
        return batches

    def take_announcements(self) -> list[Call]:
        """The calls whose futures have yet to be told their outcomes."""
        calls, self._announcements = self._announcements, []
        return calls

    def on_reply(self, party: Party, reply: Reply, now: float) -> None:
        if party in self._dismissed or not (reply.is_greeting or party in self.workers):
            return
        worker = self.workers.setdefault(party, Worker(now))
        if reply.batch != worker.batch or not worker.open_calls:
            worker.is_due |= reply.is_greeting and worker.open_calls > 0
            return
        again = []
        for place, outcome in enumerate(reply.outcomes[: max(len(worker.calls) - reply.first, 0)], reply.first):
            if call := worker.calls[place]:
                worker.calls[place] = None
                worker.open_calls -= 1
                if outcome[0] == KILLED and not call.is_suspect:
                    call.is_suspect = True
                    again.append(call)
                else:
                    self._end(call, CallKilled(outcome[1].decode()) if outcome[0] in (CRASHED, KILLED) else outcome)
        handed_back = [call for call in worker.calls[reply.kept :] if call]
        del worker.calls[reply.kept :]
        worker.open_calls -= len(handed_back)
        self._put_back(again + handed_back)
        worker.idle_since = now
        if handed_back or not worker.open_calls:
            self._batch_calls = max(1, min(int(_BATCH_S * reply.kept / max(reply.seconds, 1e-6)), MAX_BATCH_CALLS))

    def on_end(self, party: Party, state: str, reason: str) -> None:
        """Takes the news that an attempt has ended. `state` is as the HTTP API names it."""
        self._dismissed.discard(party)
        worker = self.workers.pop(party, None)
        calls = [call for call in worker.calls if call] if worker else []
        for call in calls:
            call.losses += state == "lost"
            if state == "failed" and call.is_suspect:
                self._end(call, CallKilled(f"the call's process {reason}"))
            elif call.losses >= _MAX_LOSSES:
                self._end(call, CallKilled(f"the call has lost {call.losses} workers; the last time, it {reason}"))
            call.is_suspect |= state == "failed"
        self._put_back([call for call in calls if call.outcome is None])

    def keep_only(self, running: set[Party]) -> None:
        """Forgets the workers that no longer run. A new master does not report the attempts that ended before it."""
        for party in {*self.workers, *self._dismissed} - running:
            self.on_end(party, "lost", "was lost with the pool's master")

    def fail_all(self, error: Exception) -> None:
        sent = [call for worker in self.workers.values() for call in worker.calls if call]
        for call in sent + self.unsent():
            self._end(call, type(error)(*error.args))
        self.workers.clear()
        self._queue.clear()

    def demand(self) -> int:
        """How many workers could be busy now."""
        return self.open_calls - sum(max(worker.open_calls - 1, 0) for worker in self.workers.values())

    def dismiss(self, idle_before: float) -> list[Party]:
        """Gives up the workers that have been idle since `idle_before`. Returns all that are given up but still run."""
        if not self._queue:
            for party in [
                party for party, it in self.workers.items() if not it.open_calls and it.idle_since <= idle_before
            ]:
                del self.workers[party]
                self._dismissed.add(party)
        return sorted(self._dismissed)

    def _take_calls(self, most: int) -> list[Call]:
        calls: list[Call] = []
        spare_bytes = SPARE_BYTES
        while self._queue and len(calls) < most:
            call = self._queue[0]
            if call.outcome is None:
                if calls:
                    last = calls[-1]
                    spare_bytes -= len(call.arguments) + (0 if call.function is last.function else len(call.function))
                    if spare_bytes < 0 or call.is_suspect or last.is_suspect:
                        break
                call.is_sent = True
                calls.append(call)
            self._queue.popleft()
        return calls

    def _put_back(self, calls: list[Call]) -> None:
        for call in reversed(calls):
            call.is_sent = False
            self._queue.appendleft(call)

    def _end(self, call: Call, outcome: Outcome | Exception) -> None:
        # The thread that waits for a call of `map` may take its outcome at once.
        call.function = call.arguments = b""
        call.outcome = outcome
        self.open_calls -= 1
        self.ended_calls += 1
        if call.future is not None:
            self._announcements.append(call)

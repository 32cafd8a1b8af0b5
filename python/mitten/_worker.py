"""The warm process on a node. For each task it forks a runner, and stands between that and the executor.

It has one thread and runs none of the calls, so no call can keep it from answering.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import pickle
import sys
import time
from typing import NoReturn

from ._address import OfTask
from ._bundle import PATH_VARIABLE
from ._http import Connection, Interrupted
from ._imports import Imports
from ._mail import HOLDER, POLL_S, Mailbox, Message
from ._protocol import SPARE_BYTES, Batch, Outcome, Reply
from ._runner import Runner

# After so long, a batch's calls that have not begun are handed back, and its outcomes so far are sent.
_PATIENCE_S = 0.05
# These statuses are waited out. A new master may not know the attempt yet, and if it has ended, a stop is on its way.
_PASSING = (401, 404, 409, 429, 503)
_ORDERS = 0


def main() -> None:
    if os.path.realpath(sys.prefix) != os.path.realpath(sys.base_prefix) or sys.executable.startswith(os.getcwd()):
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    # A module that was sent along goes before one that is installed.
    sys.path.insert(1, os.getcwd())
    sys.path.extend(folder for folder in os.environ.get(PATH_VARIABLE, "").split(os.pathsep) if folder not in sys.path)
    imports, line = Imports(), "".join(sys.argv[1:]).encode()
    del sys.argv[1:]
    with open(_ORDERS, "r+b", buffering=0, closefd=False) as orders:
        while line := line or orders.readline():
            if job := json.loads(line).get("job"):
                if not imports.can_be_forked():
                    _start_afresh(line)
                runner = Runner()
                with contextlib.suppress(Interrupted), contextlib.closing(runner):
                    _Task(job, runner).serve()
                orders.write(b"0\n")
                imports.load(runner.modules)
            line = b""


def _start_afresh(line: bytes) -> NoReturn:
    os.execv(sys.executable, [sys.executable, sys.argv[0], line.decode()])


class _Task:
    def __init__(self, job: str, runner: Runner) -> None:
        self._mailbox = Mailbox(Connection(OfTask(), patience_s=math.inf, interrupt=_ORDERS), job, _PASSING)
        self._runner = runner
        self._serial = 0
        self._must_greet = True
        self._next: Batch | None = None
        # These fields are about the last batch.
        self._number = self._kept = self._told = 0
        self._outcomes: list[Outcome] = []
        self._seconds = 0.0

    def serve(self) -> NoReturn:
        """Runs batches until there is an order to stop, and then raises `Interrupted`."""
        while True:
            batch, self._next = self._next, None
            if batch:
                self._run(batch)
            elif self._must_greet:
                self._report(is_idle=True)
            else:
                self._exchange([], POLL_S)

    def _run(self, batch: Batch) -> None:
        self._number, self._kept, self._told, self._outcomes = batch.number, len(batch.calls), 0, []
        started, told_kept = time.monotonic(), self._kept
        self._runner.begin(batch.calls)
        while True:
            outcomes, is_done = self._runner.watch(_PATIENCE_S, _ORDERS)
            self._outcomes += outcomes
            self._seconds = time.monotonic() - started
            if is_done:
                self._kept = len(self._outcomes)
                return self._report(is_idle=True)
            if self._seconds >= _PATIENCE_S:
                self._kept -= self._runner.take_back()
            if outcomes or self._runner.has_printed() or self._kept < told_kept or self._must_greet:
                told_kept = self._kept
                self._report(is_idle=False)

    def _report(self, is_idle: bool) -> None:
        is_greeting, self._must_greet = self._must_greet, False
        first = 0 if is_greeting else self._told
        while True:
            end, spare_bytes = min(first + 1, len(self._outcomes)), SPARE_BYTES
            while end < len(self._outcomes) and (spare_bytes := spare_bytes - len(self._outcomes[end][1])) >= 0:
                end += 1
            self._serial += 1
            outcomes, printed = self._outcomes[first:end], self._runner.take_printed()
            reply = Reply(self._serial, is_greeting, self._number, self._kept, first, outcomes, self._seconds, printed)
            is_last = end == len(self._outcomes)
            may_wait = is_last and is_idle and not self._next and not self._must_greet
            self._exchange([Message(HOLDER, pickle.dumps(reply, pickle.HIGHEST_PROTOCOL))], POLL_S if may_wait else 0)
            first = self._told = end
            if is_last:
                return

    def _exchange(self, outgoing: list[Message], wait_s: float) -> None:
        messages, is_new_master = self._mailbox.exchange(outgoing, wait_s)
        self._must_greet |= is_new_master
        for message in messages:
            if message.party == HOLDER and (batch := pickle.loads(message.body)).number > self._number:
                self._next = batch

"""The process that runs calls, as the worker that has forked it sees it.

The runner takes a byte from a pipe before each call but the first, so the worker can take back the calls that have not
begun by emptying that pipe. It appends each outcome to a file, which wakes nobody and outlasts a crash.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import tempfile
from multiprocessing.connection import Pipe

from ._http import Interrupted
from ._protocol import CRASHED, KILLED, Outcome
from ._running import OUTCOME_HEADER, serve

_PIPE_BYTES = 64 << 10


class Runner:
    def __init__(self) -> None:
        # The installed modules that its calls have imported.
        self.modules: list[str] = []
        self._printed = [b"", b""]
        self._fork()

    def _fork(self) -> None:
        self._resources = contextlib.ExitStack()
        self._outcomes, path = tempfile.mkstemp(dir=".")
        os.unlink(path)
        self._resources.callback(os.close, self._outcomes)
        self._orders, theirs = Pipe()
        self._resources.callback(self._orders.close)
        self._tickets, stdout, stderr = pipes = [os.pipe() for _ in range(3)]
        for reading, writing in pipes:
            os.set_blocking(reading, False)
            self._resources.callback(os.close, reading)
            self._resources.callback(os.close, writing)
        self._streams = [stdout[0], stderr[0]]
        self._read_bytes = self._begun = self._ended = 0
        self._pid = os.fork()
        if self._pid == 0:
            try:
                self._orders.close()
                for target, source in enumerate([os.open(os.devnull, os.O_RDONLY), stdout[1], stderr[1]]):
                    os.dup2(source, target)
                serve(theirs, self._tickets[0], self._outcomes)
            finally:
                os._exit(1)
        theirs.close()

    def close(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._resources.close()

    def begin(self, calls: list[tuple[bytes, bytes]]) -> None:
        if self._reap(os.WNOHANG) is not None or not self._pid:
            self._resources.close()
            self._fork()
        os.ftruncate(self._outcomes, 0)
        os.lseek(self._outcomes, 0, os.SEEK_SET)
        self._read_bytes, self._begun, self._ended = 0, len(calls), 0
        os.write(self._tickets[1], bytes(len(calls) - 1))
        # If the runner has died just now, `watch` finds that.
        with contextlib.suppress(OSError):
            self._orders.send(calls)

    def take_back(self) -> int:
        """Takes back the calls that have not begun, and returns how many they are."""
        count = len(_read(self._tickets[0], _PIPE_BYTES))
        self._begun -= count
        return count

    def watch(self, timeout: float, interrupt: int) -> tuple[list[Outcome], bool]:
        """Waits for the batch's end, or for a print. Returns further outcomes, and whether those are the last."""
        ready = select.select([interrupt, self._orders.fileno(), *self._streams], [], [], timeout)[0]
        if interrupt in ready:
            raise Interrupted
        is_done, status = False, None
        if self._orders.fileno() in ready:
            try:
                self.modules = self._orders.recv() or self.modules
                is_done = True
            except (EOFError, OSError):
                status = self._reap(0)
        else:
            # A process that a call has started may keep the pipe open.
            status = self._reap(os.WNOHANG)
        outcomes = self._read_outcomes()
        if status is not None:
            self.take_back()
            outcomes += [_outcome_of_death(status)] if self._ended < self._begun else []
        # The prints are read after the outcomes, so that no call's prints come later than its outcome.
        for place, stream in enumerate(self._streams):
            self._printed[place] += _read(stream, _PIPE_BYTES)
        return outcomes, is_done or status is not None

    def has_printed(self) -> bool:
        return any(self._printed)

    def take_printed(self) -> tuple[bytes, bytes]:
        (stdout, stderr), self._printed = self._printed, [b"", b""]
        return stdout, stderr

    def _reap(self, flags: int) -> int | None:
        """The wait status of a runner that has ended."""
        pid, status = os.waitpid(self._pid, flags) if self._pid else (0, 0)
        if pid:
            self._pid = 0
        return status if pid else None

    def _read_outcomes(self) -> list[Outcome]:
        data = os.pread(self._outcomes, os.fstat(self._outcomes).st_size - self._read_bytes, self._read_bytes)
        outcomes, end = [], 0
        while (start := end + OUTCOME_HEADER.size) <= len(data):
            kind, length = OUTCOME_HEADER.unpack_from(data, end)
            if start + length > len(data):
                break
            end = start + length
            outcomes.append((kind, data[start:end]))
        self._read_bytes += end
        self._ended += len(outcomes)
        return outcomes


def _read(pipe: int, most: int) -> bytes:
    try:
        return os.read(pipe, most)
    except BlockingIOError:
        return b""


def _outcome_of_death(status: int) -> Outcome:
    code = os.waitstatus_to_exitcode(status)
    how = f"exited with code {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})"
    text = f"the call's process {how}, on {os.environ.get('MITTEN_HOST')}"
    return KILLED if -code in (signal.SIGKILL, signal.SIGTERM) else CRASHED, text.encode()

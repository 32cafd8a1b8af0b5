"""Running calls, in the process that a worker has forked for them."""

from __future__ import annotations

import os
import pickle
import struct
import sys
import traceback
import types
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from ._imports import News
from ._protocol import RAISED, RETURNED, Outcome, dump

OUTCOME_HEADER = struct.Struct("<BI")
_MAX_TRACEBACK_LETTERS = 32 << 10


def serve(orders: Connection, tickets: int, outcomes: int) -> NoReturn:
    """Answers each batch once it is done, with the modules that are imported by then if there are new ones."""
    process, news = os.getpid(), News()
    streams = [open(number, "w", 1, "utf-8", "backslashreplace", closefd=False) for number in (1, 2)]  # noqa: SIM115
    sys.stdout, sys.stderr = streams
    while True:
        functions = _Functions()
        for place, (function, arguments) in enumerate(orders.recv()):
            if place > 0 and not _take_ticket(tickets):
                break
            kind, pickled = _run(functions, function, arguments) if function else (RETURNED, b"")
            # A call that forks returns in both processes.
            if os.getpid() != process:
                os._exit(0)
            for stream in streams:
                if not stream.closed:
                    stream.flush()
            record = OUTCOME_HEADER.pack(kind, len(pickled)) + pickled
            while record:
                record = record[os.write(outcomes, record) :]
        orders.send(news.modules())


def _take_ticket(tickets: int) -> bool:
    try:
        return bool(os.read(tickets, 1))
    except BlockingIOError:
        return False


class _Functions:
    """A plain function serves the calls of a batch that share it. Any other callable may hold state, and is copied."""

    def __init__(self) -> None:
        self._pickled = b""
        self._function: Any = None

    def load(self, pickled: bytes) -> Any:
        if pickled is not self._pickled or type(self._function) is not types.FunctionType:
            self._function, self._pickled = pickle.loads(pickled), pickled
        return self._function


def _run(functions: _Functions, function: bytes, arguments: bytes) -> Outcome:
    try:
        try:
            call, (kwargs, *args) = functions.load(function), pickle.loads(arguments)
        except ModuleNotFoundError as error:
            advice = f"{sys.executable} on the node lacks it, so send it in `files`, or an environment in `archives`"
            raise ModuleNotFoundError(f"{error}: {advice}", name=error.name) from None
        return RETURNED, dump(call(*args, **kwargs) if kwargs else call(*args), "the call's result")
    except BaseException as error:
        own_frame = error.__traceback__
        text = "".join(traceback.format_exception(type(error), error, own_frame and own_frame.tb_next))
        try:
            pickled: bytes | None = dump(error, "the exception")
        except Exception:
            pickled = None
        return RAISED, pickle.dumps((text[-_MAX_TRACEBACK_LETTERS:], pickled))

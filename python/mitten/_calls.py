"""A call in the executor's own process, from its submission to its outcome."""

from __future__ import annotations

import concurrent.futures
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from ._errors import RemoteError
from ._protocol import MAX_VALUE_BYTES, RETURNED, Outcome, dump, too_large

T = TypeVar("T")


class Call:
    __slots__ = ("arguments", "function", "future", "is_sent", "is_suspect", "losses", "outcome")

    def __init__(self, function: bytes | Exception, arguments: tuple[Any, ...]) -> None:
        """If `function` or the arguments could not be pickled, the call has that error as its outcome at once."""
        self.function = self.arguments = b""
        self.future: Future[Any] | None = None
        self.is_sent = False
        # Whether the call may have killed a process. If so, it is sent in a batch of its own.
        self.is_suspect = False
        self.losses = 0
        self.outcome: Outcome | BaseException | None = None
        try:
            if isinstance(function, Exception):
                raise function
            self.function, self.arguments = function, dump(arguments, "the call's arguments")
            if len(function) + len(self.arguments) > MAX_VALUE_BYTES:
                raise too_large("the function and its arguments", len(function) + len(self.arguments))
        except Exception as error:
            self.outcome = error

    def result(self) -> Any:
        """Returns the value of a call that has ended, or raises its exception."""
        outcome, self.outcome = self.outcome, (RETURNED, b"")
        if isinstance(outcome, BaseException):
            raise outcome
        assert outcome is not None
        kind, pickled = outcome
        if kind != RETURNED:
            raise _exception_of(*pickle.loads(pickled))
        try:
            return pickle.loads(pickled)
        except Exception as error:
            raise pickle.UnpicklingError(f"the call's result cannot be unpickled here: {error!r}") from error

    def announce(self) -> None:
        """Gives the outcome to the future, if there is one. That runs its callbacks."""
        future, self.future = self.future, None
        if future is not None:
            try:
                value = self.result()
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(value)


class Future(concurrent.futures.Future[T]):
    """A future is running while a worker has its call. A call that is handed back can be cancelled again."""

    def __init__(self, call: Call, withdraw: Callable[[Call], bool]) -> None:
        super().__init__()
        self._call, self._withdraw = call, withdraw
        call.future = self

    def running(self) -> bool:
        return self._call.is_sent and not self.done()

    def cancel(self) -> bool:
        if self._withdraw(self._call):
            self._call.future = None
            super().cancel()
            # This wakes those in `wait` and `as_completed`.
            self.set_running_or_notify_cancel()
        return self.cancelled()


def _exception_of(traceback: str, pickled: bytes | None) -> BaseException:
    cause = RemoteError(f"\n{traceback.rstrip()}")
    try:
        exception = pickle.loads(pickled) if pickled else None
    except Exception:
        # Many exceptions cannot be made from their own `args`.
        return cause
    if not isinstance(exception, BaseException):
        return cause
    exception.__cause__ = cause
    return exception

"""What an executor and its workers tell each other.

A worker has one batch at a time. It answers in one reply, or in several if the batch is slow. When it starts, and
whenever it finds a new master, it *greets*: it repeats all that it has said of its last batch, and the executor then
repeats any later batch. Either side passes over what it has had before.
"""

from __future__ import annotations

import pickle
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped]

from ._errors import ValueTooLarge

# A request to the master takes 16 MiB. That is room for one value of the largest size, and for SPARE_BYTES of others.
MAX_VALUE_BYTES = 15 << 20
SPARE_BYTES = 512 << 10
MAX_BATCH_CALLS = 2000

# The kinds of an outcome, and what comes with each.
RETURNED = 0  # The pickled value.
RAISED = 1  # A pickled pair of the traceback and, if it could be pickled, the pickled exception.
CRASHED = 2  # How the process has ended, in words.
KILLED = 3  # The same, for an end that may have come from outside.

Outcome = tuple[int, bytes]

_PLAIN = frozenset([type(None), bool, int, float, str, bytes])


class Batch(NamedTuple):
    number: int
    calls: list[tuple[bytes, bytes]]
    """For each call, the pickled function, and a pickled tuple of its keyword arguments and then its others."""


class Reply(NamedTuple):
    serial: int
    is_greeting: bool
    batch: int
    kept: int
    """How many of the batch's calls the worker runs. It hands back the rest."""
    first: int
    """The place in the batch of the first of the `outcomes`."""
    outcomes: list[Outcome]
    seconds: float
    """How long the batch has taken so far."""
    printed: tuple[bytes, bytes]
    """What the calls have printed to stdout and to stderr since the last reply."""


def dump(value: Any, what: str) -> bytes:
    """Pickles a value. `what` names it in an error."""
    try:
        # Only cloudpickle can pickle lambdas and the classes of a script, but it is slower to start.
        is_plain = type(value) in _PLAIN or (type(value) is tuple and _PLAIN.issuperset(map(type, value)))
        pickled: bytes = (pickle.dumps if is_plain else cloudpickle.dumps)(value, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        raise pickle.PicklingError(f"{what} cannot be pickled: {error}") from error
    if len(pickled) > MAX_VALUE_BYTES:
        raise too_large(what, len(pickled))
    return pickled


def too_large(what: str, size: int) -> ValueTooLarge:
    limit = f"the limit is {MAX_VALUE_BYTES >> 20} MiB"
    return ValueTooLarge(f"{what} would take {size / 2**20:.1f} MiB, and {limit}: pass large data in files")

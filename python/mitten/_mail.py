"""Messages between the holder of a job's lease and its tasks, which the pool's master passes on."""

from __future__ import annotations

import struct
from collections.abc import Container, Iterable
from typing import NamedTuple

from ._http import Connection

Party = tuple[int, int]
"""A task's index, and the number of its attempt."""

HOLDER: Party = (0, 0)
# How long one exchange waits. It is shorter than the time that a task is given to stop.
POLL_S = 8
_HEADER = struct.Struct(">?III")


class Message(NamedTuple):
    party: Party
    """The addressee of a message that is sent, or the sender of one that is received."""
    body: bytes
    is_notice: bool = False
    """Whether this is the master's notice, in JSON, that the attempt has ended."""


class Mailbox:
    """Sends and receives messages. A message may arrive twice, and is lost only if the master dies."""

    def __init__(self, connection: Connection, job: str, passing: Container[int] = (429,)) -> None:
        self._connection = connection
        self._route = f"/v1/jobs/{job}/messages"
        self._passing = passing
        self._cursor = ""

    def send(self, messages: Iterable[Message]) -> None:
        self._connection.request("POST", self._route, _encode(messages), passing=self._passing)

    def exchange(self, messages: Iterable[Message], wait_s: float) -> tuple[list[Message], bool]:
        """Returns what has come, and whether the master is another one than at the last exchange."""
        route = f"{self._route}?wait={wait_s}" + (f"&seen={self._cursor}" if self._cursor else "")
        headers, body = self._connection.request("POST", route, _encode(messages), passing=self._passing)
        before, self._cursor = self._cursor, headers["mitten-cursor"]
        return _decode(body), bool(before) and before.partition(".")[0] != self._cursor.partition(".")[0]


def _encode(messages: Iterable[Message]) -> bytes:
    return b"".join(part for it in messages for part in (_HEADER.pack(False, *it.party, len(it.body)), it.body))


def _decode(body: bytes) -> list[Message]:
    messages, end = [], 0
    while end < len(body):
        is_notice, task, attempt, length = _HEADER.unpack_from(body, end)
        start = end + _HEADER.size
        end = start + length
        messages.append(Message((task, attempt), body[start:end], is_notice))
    return messages

"""Requests to a pool's master. They wait and try again while the master is being replaced."""

from __future__ import annotations

import http.client
import json
import select
import ssl
import time
from collections.abc import Container, Mapping
from typing import IO, Any, NamedTuple, cast
from urllib.parse import urlsplit

from ._address import Address, Finder
from ._errors import Refused, Unreachable

PATIENCE_S = 300.0
_CONNECT_S = 5.0
# A master that is silent for this long is given up. It is longer than any `wait` that this package asks for.
_SILENCE_S = 30.0
_MAX_PAUSE_S = 1.0


class Interrupted(Exception):
    """The descriptor that a connection watches has something to read."""


class Response(NamedTuple):
    headers: http.client.HTTPMessage
    body: bytes


class Connection:
    """A connection for one thread. Its requests must be safe to repeat."""

    def __init__(self, finder: Finder, *, patience_s: float = PATIENCE_S, interrupt: int | None = None) -> None:
        self._finder = finder
        self._patience_s = patience_s
        self._interrupts = [] if interrupt is None else [interrupt]
        self._open: tuple[http.client.HTTPConnection, Address, str] | None = None

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        if self._open:
            self._open[0].close()
            self._open = None

    def json(self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None) -> Any:
        return json.loads(self.request(method, path, b"" if body is None else json.dumps(body).encode(), headers).body)

    def request(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] = b"",
        headers: Mapping[str, str] | None = None,
        passing: Container[int] = (),
    ) -> Response:
        """Makes a request. It is repeated for as long as the reply has one of the `passing` statuses."""
        pause, last_heard, is_stale = 0.0, time.monotonic(), False
        while True:
            try:
                reply, data = self._exchange(method, path, body, headers or {}, is_stale)
            except (OSError, http.client.HTTPException) as error:
                self.close()
                # The first failure may only be that of a connection which has been idle for long.
                cause, is_stale = str(error) or repr(error), pause > 0
            else:
                if reply.status < 300:
                    return Response(reply.headers, data)
                cause = _detail_of(reply, data)
                if reply.status in passing:
                    last_heard = time.monotonic()
                elif reply.status == 401 and not is_stale and self._patience_s:
                    # A pool that was started again, or another pool, may have the old address.
                    is_stale = True
                elif reply.status not in (502, 504) and not (reply.status == 503 and "Retry-After" in reply.headers):
                    raise Refused(cause, reply.status)
                self.close()
            if time.monotonic() - last_heard >= self._patience_s:
                raise Unreachable(f"cannot reach the pool at {self._finder.find(False).url}: {cause}")
            if select.select(self._interrupts, [], [], pause)[0]:
                raise Interrupted
            pause = min(2 * pause + 0.01, _MAX_PAUSE_S)

    def _exchange(
        self, method: str, path: str, body: bytes | IO[bytes], headers: Mapping[str, str], is_stale: bool
    ) -> tuple[http.client.HTTPResponse, bytes]:
        if not self._open or not self._open[0].sock:
            self._open = _connect(self._finder.find(is_stale))
        connection, address, root = self._open
        headers = {"Authorization": f"Bearer {address.token}", **headers}
        if not isinstance(body, bytes):
            headers["Content-Length"] = str(body.seek(0, 2))
            body.seek(0)
        # Planning a job, or storing a file, may take the master minutes.
        connection.sock.settimeout(PATIENCE_S if "Idempotency-Key" in headers or "/files/" in path else _SILENCE_S)
        connection.request(method, root + path, body, headers)
        if self._interrupts:
            ready = select.select([connection.sock, *self._interrupts], [], [], _SILENCE_S)[0]
            if ready != [connection.sock]:
                raise Interrupted if ready else TimeoutError
        reply = connection.getresponse()
        return reply, reply.read()


def _connect(address: Address) -> tuple[http.client.HTTPConnection, Address, str]:
    url, pinned = urlsplit(address.url), None
    if url.scheme not in ("http", "https") or not url.hostname:
        raise Unreachable(f"{address.url!r} is not an http or https URL")
    if url.scheme == "http":
        connection = http.client.HTTPConnection(url.hostname, url.port, _CONNECT_S, blocksize=1 << 18)
    else:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if address.certificates else ssl.create_default_context()
        if address.certificates:
            # No authority is involved: the peer must have this very certificate.
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            first = address.certificates.partition(ssl.PEM_FOOTER)[0].partition(ssl.PEM_HEADER)[2]
            pinned = ssl.PEM_cert_to_DER_cert(ssl.PEM_HEADER + first + ssl.PEM_FOOTER)
        connection = http.client.HTTPSConnection(url.hostname, url.port, timeout=_CONNECT_S, context=context)
    connection.connect()
    if pinned is not None and cast(ssl.SSLSocket, connection.sock).getpeercert(binary_form=True) != pinned:
        connection.close()
        raise ssl.SSLError(0, "its certificate is not the expected one: run `mitten pool env` again")
    return connection, address, url.path.rstrip("/")


def _detail_of(reply: http.client.HTTPResponse, body: bytes) -> str:
    is_problem = body and "problem+json" in reply.headers.get("Content-Type", "")
    return str(json.loads(body)["detail"]) if is_problem else f"{reply.status} {reply.reason}"

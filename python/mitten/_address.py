"""Finding a pool's master, at first and after it has moved."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from ._errors import Unreachable


class Address(NamedTuple):
    url: str
    token: str
    certificates: str | None
    """The certificates as PEM, the master's own first. Without them, the system's authorities must vouch for it."""


class Finder(Protocol):
    def find(self, is_stale: bool) -> Address:
        """Returns the master's address. `is_stale` says that the last answer has stopped working."""


class OfTask:
    """The pool of the task that this process is a part of. The task's worker keeps both files up to date."""

    def find(self, is_stale: bool) -> Address:
        master = json.loads(Path(os.environ["MITTEN_MASTER_FILE"]).read_bytes())
        return Address(master["url"], Path(os.environ["MITTEN_TOKEN_FILE"]).read_text(), master["certificates"])


class Known:
    """A pool whose address is known. If its master moves, the `mitten` command can look it up by its `name`."""

    def __init__(self, address: Address, *, is_of_command: bool = False) -> None:
        self.address, self._is_of_command = address, is_of_command
        self.name: str | None = None

    def find(self, is_stale: bool) -> Address:
        if is_stale and self.name:
            try:
                found = ask_command(f"--pool={self.name}")
            except Unreachable:
                return self.address
            # The command may have the owner's token, but a caller who has given a token must keep that identity.
            self.address = found if self._is_of_command else found._replace(token=self.address.token)
        return self.address


def of_variables(variables: Mapping[str, str]) -> Address:
    if not variables.get("MITTEN_TOKEN"):
        raise Unreachable("MITTEN_URL is set, but MITTEN_TOKEN is not")
    url, path = variables["MITTEN_URL"], variables.get("MITTEN_CERTIFICATE")
    return Address(
        url, variables["MITTEN_TOKEN"], Path(path).read_text() if path and url.startswith("https:") else None
    )


def ask_command(*flags: str) -> Address:
    try:
        command = ["mitten", "pool", "env", "--json", *flags]
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise Unreachable(
            "there is no `mitten` on PATH to find the pool with: set MITTEN_URL and MITTEN_TOKEN"
        ) from None
    if ran.returncode != 0:
        raise Unreachable(ran.stderr.strip().removeprefix("error: "))
    return of_variables(json.loads(ran.stdout))


def finder_for(pool: str | None) -> Finder:
    """Looks where `mitten run` would."""
    if pool is not None:
        return Known(ask_command("--start", f"--pool={pool}"), is_of_command=True)
    if os.environ.get("MITTEN_URL"):
        return Known(of_variables(os.environ))
    return OfTask() if os.environ.get("MITTEN_MASTER_FILE") else Known(ask_command("--start"), is_of_command=True)

"""Sending files of this machine along with a job."""

from __future__ import annotations

import hashlib
import os
import re
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Union

from ._errors import Refused
from ._http import Connection

Source = Union[str, "os.PathLike[str]"]


def attach_all(connection: Connection, sources: Iterable[Source], unpack: bool) -> list[dict[str, Any]]:
    """Uploads each `PATH[#NAME]`, as `--file` does. Returns entries for a job's `files`."""
    if isinstance(sources, (str, os.PathLike)):
        raise TypeError(f"{'archives' if unpack else 'files'} takes a list, such as [{os.fspath(sources)!r}]")
    return [_attach(connection, source, unpack) for source in sources]


def _attach(connection: Connection, source: Source, unpack: bool) -> dict[str, Any]:
    location, name = os.fspath(source), ""
    if isinstance(source, str) and "#" in source and not os.path.exists(source):
        location, _, name = source.rpartition("#")
    if re.match(r"(?!file:)[a-z][a-z0-9]*:/", location):
        return {"source": location, "name": name or location.rstrip("/").rpartition("/")[2], "unpack": unpack}
    path = Path(os.path.abspath(location.removeprefix("file://")))
    with tempfile.TemporaryFile() if path.is_dir() else path.open("rb") as file:
        if path.is_dir():
            with tarfile.open(fileobj=file, mode="w") as archive:
                archive.add(path.resolve(), ".")
        return {"source": upload(connection, file), "name": name or path.name, "unpack": unpack or path.is_dir()}


def upload(connection: Connection, file: IO[bytes]) -> str:
    """Sends the file unless the pool has it, and returns its name as a job's source."""
    file.seek(0)
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    route = f"/v1/files/{digest.hexdigest()}"
    try:
        connection.request("HEAD", route)
    except Refused:
        connection.request("PUT", route, file)
    return f"sha256:{digest.hexdigest()}"

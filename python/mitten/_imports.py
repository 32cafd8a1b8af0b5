"""Keeping imports warm from one task to the next.

Each task has a new runner, so that it sees nothing of another executor's calls. Between tasks, the worker itself
imports the installed modules that the last runner has used, and later runners inherit them.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import sysconfig
import threading

_INSTALLED = tuple({sysconfig.get_path(name) + os.sep for name in ["stdlib", "platstdlib", "purelib", "platlib"]})


class News:
    """In a runner: the modules that its calls have imported."""

    def __init__(self) -> None:
        self._count = len(sys.modules)
        self._setting = (dict(os.environ), list(sys.path))

    def modules(self) -> list[str]:
        """Returns the names of all of them, or nothing if none is new or a call has changed what imports depend on."""
        count, self._count = self._count, len(sys.modules)
        if count == self._count or self._setting != (dict(os.environ), sys.path):
            return []
        return [name for name, path in _files().items() if path.startswith(_INSTALLED)]


class Imports:
    """In the worker: the modules that it has imported for runners."""

    def __init__(self) -> None:
        self._times: dict[str, int | None] = {}

    def load(self, names: list[str]) -> None:
        missing = [name for name in names if name not in sys.modules]
        for name in missing:
            # A runner that needs it meets the same error, and reports it.
            with contextlib.suppress(BaseException):
                importlib.import_module(name)
        if missing:
            self._times = {path: _time_of(path) for path in _files().values()}

    def can_be_forked(self) -> bool:
        """False once a module's file has changed, or an import has started a thread, which a fork would lack."""
        importlib.invalidate_caches()
        return threading.active_count() == 1 and all(_time_of(path) == time for path, time in self._times.items())


def _files() -> dict[str, str]:
    """Returns each module's file. It reads no attribute of a module, since that would load a lazy one."""
    files = {}
    for name, module in list(sys.modules.items()):
        with contextlib.suppress(AttributeError):
            if isinstance(path := object.__getattribute__(module, "__dict__").get("__file__"), str):
                files[name] = path
    return files


def _time_of(path: str) -> int | None:
    """Returns when the file's status last changed. Installers may keep a file's time of modification, but not this."""
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return None

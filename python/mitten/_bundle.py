"""The program that an executor's tasks run. It is sent along, so that nothing has to be installed on the nodes."""

from __future__ import annotations

import importlib.resources
import io
import os
import sys
import zipfile

NAME = ".mitten-python.zip"
PATH_VARIABLE = "MITTEN_PYTHON_PATH"

# Every version of Python can run this check. Another version could not read the functions that it would be sent.
_MAIN = """\
import sys
found, wanted = tuple(sys.version_info[:2]), {version!r}
if found != wanted:
    problem = "%s is Python %d.%d, and the caller has %d.%d" % ((sys.executable,) + found + wanted)
    sys.exit(problem + ": send the caller's environment in `archives`, or name another in `python`")
from mitten._worker import main
main()
"""
_CHOOSE_PYTHON = f'for python; do command -v "$python" >/dev/null && break; done; exec "$python" {NAME}'


def archive() -> io.BytesIO:
    """The same sources give the same bytes, and so find the processes that earlier executors have left warm."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as bundle:
        bundle.writestr(zipfile.ZipInfo("__main__.py"), _MAIN.format(version=tuple(sys.version_info[:2])))
        for package in ["cloudpickle", "mitten"]:
            for source in sorted(importlib.resources.files(package).iterdir(), key=lambda source: source.name):
                if source.name.endswith(".py"):
                    bundle.writestr(zipfile.ZipInfo(f"{package}/{source.name}"), source.read_bytes())
    return file


def command(python: str | None, archives: list[str]) -> list[str]:
    """`archives` are the names of the job's."""
    choices = [python] if python else [*(f"./{name}/bin/python" for name in archives), sys.executable, "python3"]
    return ["sh", "-c", _CHOOSE_PYTHON, "sh", *choices]


def search_path() -> str:
    """Where the caller finds its modules, for nodes that have those folders too."""
    return os.pathsep.join(os.path.abspath(folder) for folder in sys.path if os.path.isdir(folder or "."))

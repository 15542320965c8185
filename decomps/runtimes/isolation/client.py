"""Handing a job to a server, and reading how it ended."""

import atexit
import collections
import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch

from decomps.core.diagnostics import report_note
from decomps.runtimes.isolation import jobs
from decomps.runtimes.isolation.server import Ending, kill_tree, root_cause

T = TypeVar("T")
# The system's own libraries do not survive a fork on macOS, and Windows has none.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_SERVER = """
import json, sys
sys.path[:], arguments = json.loads(sys.argv[1])
from decomps.runtimes.isolation.server import serve
serve(*arguments)
"""
_NATIVE_CAUSES = re.compile(r"(Missing operator: .*|Check failed.*)|\d: error: (.*)")


class RuntimeFailure(RuntimeError):
    """The converter or the runtime raised an error, crashed or hung."""


class RuntimeHang(RuntimeFailure):
    pass


def _search_path() -> list[str]:
    return [os.path.abspath(folder) for folder in sys.path]


class _Server:
    """Runs one job at a time, and ends when this process does."""

    def __init__(self, preload: Sequence[str]) -> None:
        settings = json.dumps([_search_path(), [START_METHOD, list(preload)]])
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        self.process: Any = subprocess.Popen([sys.executable, "-c", _SERVER, settings], **pipes)

    def run(self, folder: Path, timeout: float) -> int | None:
        """The exit status of the job's process, or None if its time ran out."""
        request = {
            "folder": str(folder),
            "timeout": min(timeout, 2e6) if math.isfinite(timeout) else None,  # the limit of poll()
            "cwd": os.getcwd(),
            "environment": dict(os.environ),
            "path": _search_path(),
            "threads": torch.get_num_threads(),
        }
        try:
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()
            return json.loads(self.process.stdout.readline())
        except (OSError, ValueError) as error:
            self.log.seek(0)
            printed = self.log.read().decode(errors="replace")[-400:]
            raise RuntimeFailure(f"the process that starts jobs has ended. {printed}") from error

    def close(self) -> None:
        if self.process.poll() is None:
            kill_tree(self.process.pid)
        self.process.communicate()
        self.log.close()


# By the process that started them, since a user's fork must not use its parent's.
_idle: dict[tuple[int, str, tuple[str, ...]], list[_Server]] = collections.defaultdict(list)


@atexit.register
def _close_servers() -> None:
    for (owner, _, _), servers in _idle.items():
        while servers and owner == os.getpid():
            servers.pop().close()


def _take(idle: list[_Server], preload: Sequence[str]) -> _Server:
    while True:
        try:
            server = idle.pop()
        except IndexError:
            return _Server(preload)
        if server.process.poll() is None:
            return server
        server.close()


def _exit_status(folder: Path, timeout: float, preload: Sequence[str]) -> int | None:
    idle = _idle[os.getpid(), START_METHOD, tuple(preload)]
    server = _take(idle, preload)
    try:
        status = server.run(folder, timeout)
    except BaseException:
        server.close()
        raise
    idle.append(server)
    return status


def _brief(text: str, log: str) -> str:
    """Native code prints the cause of a failure, and raises only a number."""
    causes = ["".join(groups) for groups in _NATIVE_CAUSES.findall(log)]
    return ("; ".join([*dict.fromkeys(causes)][:2]) or text)[:400]


def run_here(function: Callable[..., T], *arguments: Any) -> T:
    """As `run_isolated`, but in this process, with no limit of time."""
    try:
        return function(*arguments)
    except Exception as error:
        raise RuntimeFailure(_brief(root_cause(error), str(error))) from error


def _run_unsent(function: Callable[..., T], arguments: Sequence[Any], cause: str) -> T:
    text = "The program ran in this process, with no timeout: it cannot be sent to another"
    report_note(f"{text} ({cause[:200]}).")
    return run_here(function, *arguments)


def run_isolated(
    function: Callable[..., T], *arguments: Any, timeout: float, preload: Sequence[str] = ()
) -> T:
    """`function(*arguments)` in a new process, or RuntimeFailure.

    `preload` is as for `server.serve`. A job that cannot be sent runs here, with a note.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / jobs.LOG).touch()
        try:
            jobs.write((function, arguments, torch.get_default_dtype()), folder / jobs.JOB)
        except OSError:
            raise
        except Exception as error:
            return _run_unsent(function, arguments, root_cause(error))
        if (status := _exit_status(folder, timeout, preload)) is None:
            raise RuntimeHang(f"it did not end within {timeout:g} seconds")
        log = (folder / jobs.LOG).read_text("utf-8", errors="replace")
        if status != 0 or not (folder / jobs.OUTCOME).exists():
            how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise RuntimeFailure(f"it crashed with {how}. {_brief('', log)}".strip())
        ending, value = jobs.read(folder / jobs.OUTCOME)
    if ending is Ending.UNREADABLE:
        return _run_unsent(function, arguments, value)
    if ending is Ending.RAISED:
        raise RuntimeFailure(_brief(value, log))
    return value

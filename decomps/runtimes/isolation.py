"""Running a converter or a runtime in a process of its own, which may crash or hang."""

import contextlib
import faulthandler
import io
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")
_NATIVE_CAUSES = re.compile(r"(Missing operator: .*|Check failed.*)|\d: error: (.*)")


class RuntimeFailure(RuntimeError):
    """The converter or the runtime raised an error, crashed or hung."""


class RuntimeHang(RuntimeFailure):
    pass


def root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    text = " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split())
    return f"{type(error).__name__}: {text}"


def _brief(text: str, log: str) -> str:
    """Native code prints the cause, and raises only a number."""
    causes = ["".join(groups) for groups in _NATIVE_CAUSES.findall(log)]
    return ("; ".join([*dict.fromkeys(causes)][:2]) or text)[:400]


def _as_child(work: Callable[[], object], answer: io.BufferedRandom, log: int) -> None:
    try:
        os.setpgid(0, 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        sys.stdout = sys.stderr = open(log, "w", errors="replace", buffering=1, closefd=False)  # noqa: SIM115
        faulthandler.disable()
        torch.set_num_threads(1)  # the parent's pool of threads did not come along
        try:
            torch.save((work(), None), answer)
        except Exception as error:
            print(error, error.__cause__)
            answer.seek(0)
            answer.truncate()
            torch.save((None, root_cause(error)), answer)
        answer.flush()
        os._exit(0)
    finally:
        os._exit(1)


def _wait(child: int, seconds: float) -> int | None:
    """The exit status, or None after the time is up. Whatever the child started ends with it."""
    deadline, status = time.monotonic() + seconds, None
    try:
        while status is None and time.monotonic() < deadline:
            ended, code = os.waitpid(child, os.WNOHANG)
            status = os.waitstatus_to_exitcode(code) if ended else time.sleep(0.01)  # type: ignore[func-returns-value]
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)
        if status is None:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    return status


def in_a_child(work: Callable[[], T], seconds: float) -> T:
    """The result of `work`, which must pickle. Without `fork`, it runs in this process."""
    if not hasattr(os, "fork"):
        try:
            return work()
        except Exception as error:
            raise RuntimeFailure(_brief(root_cause(error), str(error))) from error
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as log:
        if (child := os.fork()) == 0:
            _as_child(work, answer, log.fileno())
        status = _wait(child, seconds)
        answer.seek(0)
        log.seek(0)
        printed = log.read().decode(errors="replace")
        if status is None:
            raise RuntimeHang(f"it did not end within {seconds:g} seconds")
        if status != 0:
            how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise RuntimeFailure(f"it crashed with {how}. {_brief('', printed)}".strip())
        result, problem = torch.load(answer, weights_only=False)
    if problem is not None:
        raise RuntimeFailure(_brief(problem, printed))
    return result

"""The process that makes the slow imports once, and then starts a child for each job.

It reads one request from each line of its input, and answers with the child's exit status.
"""

import contextlib
import enum
import gc
import io
import json
import multiprocessing
import os
import pkgutil
import re
import signal
import sys
from pathlib import Path
from typing import Any

import torch

from decomps.runtimes.isolation import jobs

_PRELOADED = (
    "cloudpickle",
    "decomps.runtimes.execution",
    "metas.compat.listings:load_composite_ops_once",
    f"{__name__}:_warm_up",
)


class Ending(enum.Enum):
    RETURNED = enum.auto()
    RAISED = enum.auto()
    UNREADABLE = enum.auto()
    """The job names something that exists only in the process that sent it."""


def root_cause(error: BaseException) -> str:
    """The innermost error, on one line and without colours."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split())
    return f"{type(error).__name__}: {text}"


def kill_tree(pid: int) -> None:
    """End a process, and whatever it started, such as a compiler."""
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _warm_up() -> None:
    """Torch's first export imports and caches much, which every job would do again."""
    torch.export.save(
        torch.export.export(torch.nn.Linear(1, 1), (torch.ones(1, 1),)), file := io.BytesIO()
    )
    file.seek(0)
    torch.export.load(file).run_decompositions().module()


def _outcome(folder: Path) -> tuple[Ending, Any]:
    try:
        function, arguments, dtype = jobs.read(folder / jobs.JOB)
    except Exception as error:
        return Ending.UNREADABLE, root_cause(error)
    torch.set_default_dtype(dtype)
    try:
        return Ending.RETURNED, function(*arguments)
    except Exception as error:
        print(error, error.__cause__)  # a compiler's message may stand in either
        return Ending.RAISED, root_cause(error)


def _work(request: dict[str, Any]) -> None:
    folder = Path(request["folder"])
    with (folder / jobs.LOG).open("wb") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.path[:] = request["path"]
    torch.set_num_threads(request["threads"])
    jobs.write(_outcome(folder), folder / jobs.OUTCOME)
    sys.stdout.flush()
    os._exit(0)  # a runtime's threads and destructors must not delay or spoil a finished job


def serve(start_method: str, preload: list[str]) -> None:
    """`preload` names modules to import, and functions to call, as `package.module:function`."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what an import prints must not get among the answers
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the client ends this process, if need be
    torch.set_num_threads(1)  # this process must have no pool of threads when it forks
    for name in (*_PRELOADED, *preload) if start_method == "fork" else ():
        with contextlib.suppress(Exception):  # the job that needs it will fail, with the cause
            found = pkgutil.resolve_name(name)
            if callable(found):
                found()
    gc.freeze()  # a collection in a child would touch, and so copy, all of this process's pages
    gc.set_threshold(50_000)  # a converter makes millions of objects that live until it ends
    processes: Any = multiprocessing.get_context(start_method)
    # Not `sys.stdin`, which multiprocessing closes in the child.
    for line in open(0, encoding="utf-8", closefd=False):  # noqa: SIM115
        request = json.loads(line)
        child = processes.Process(target=_work, args=(request,))
        child.start()
        child.join(request["timeout"])
        if (status := child.exitcode) is None:
            kill_tree(child.pid)
            child.join()
        print(json.dumps(status), file=answers, flush=True)
    os._exit(0)

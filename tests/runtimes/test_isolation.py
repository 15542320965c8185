"""Jobs in a process of their own."""

import concurrent.futures
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
import torch

import decomps
from decomps.runtimes.isolation import client
from decomps.runtimes.isolation.client import RuntimeFailure, RuntimeHang, run_isolated
from tests.helpers import exported, needs, run_python

pytestmark = pytest.mark.slow
_LOCK = threading.Lock()


def lock_is_free():
    return _LOCK.acquire(timeout=5)


def test_each_job_has_a_new_process_and_this_one_s_settings(tmp_path, monkeypatch):
    first = run_isolated(os.getpid, timeout=60)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DECOMPS_TEST", "late")
    pid, *seen = run_isolated(
        lambda: (os.getpid(), os.getcwd(), os.environ["DECOMPS_TEST"]), timeout=float("inf")
    )
    assert len({first, pid, os.getpid()}) == 3
    assert seen == [os.getcwd(), "late"]


def test_a_job_inherits_no_lock_and_threads_can_run_jobs_at_once():
    with _LOCK, concurrent.futures.ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(run_isolated, lock_is_free, timeout=60) for _ in range(2)]
        assert [job.result() for job in jobs] == [True, True]


def test_a_job_sees_the_present_source_of_its_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for answer in (1, 200):
        (tmp_path / "edited_backend.py").write_text(f"ANSWER = {answer}")
        assert run_isolated(lambda: __import__("edited_backend").ANSWER, timeout=60) == answer


def test_a_hang_ends_what_the_job_started(tmp_path):
    def compile_forever(file):
        compiler = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
        file.write_text(str(compiler.pid))
        compiler.wait()

    with pytest.raises(RuntimeHang, match="within 2 seconds"):
        run_isolated(compile_forever, tmp_path / "pid", timeout=2)
    time.sleep(0.2)
    running = {p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"}
    assert int((tmp_path / "pid").read_text()) not in running


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (lambda: os._exit(0), "exit status 0"),
        (lambda: sys.exit(3), "exit status 3"),
        (lambda: os.kill(os.getppid(), signal.SIGKILL), "has ended"),
    ],
)
def test_a_process_that_ends_early_is_a_failure_and_the_next_job_runs(job, words):
    with pytest.raises(RuntimeFailure, match=words):
        run_isolated(job, timeout=60)
    assert run_isolated(abs, -2, timeout=60) == 2


def test_programs_and_crashes_without_fork_as_on_macos_and_windows(monkeypatch):
    monkeypatch.setattr(client, "START_METHOD", "spawn")
    program = exported(torch.sin, x := torch.randn(3))
    assert torch.equal(run_isolated(lambda: program.module()(x), timeout=120), x.sin())
    with pytest.raises(RuntimeFailure, match="crashed"):
        run_isolated(os.abort, timeout=120)


def test_a_backend_that_cannot_be_sent_runs_here_with_a_note():
    def run(program):
        with lock:
            return lambda x: [program.module()(x)[0] + 1]

    lock = threading.Lock()
    report = decomps.check(torch.sin, torch.randn(3), target=decomps.Target(["sin"], run=run))
    assert report.runtime_fault.op is torch.ops.aten.sin.default
    assert sum("ran in this process" in note for note in report.notes) == 1


@needs("onnxruntime")
def test_a_script_needs_no_guard_and_keeps_its_sessions_and_its_own_ops(tmp_path):
    (tmp_path / "script.py").write_text("""
import gc, onnxruntime, torch, decomps
print("started")
model, x = torch.nn.Linear(2, 2), torch.ones(1, 2)
torch.onnx.export(model, (x,), "model.onnx", dynamo=True, verbose=False)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 4
gc.disable()
garbage = [onnxruntime.InferenceSession("model.onnx", options)]
garbage.append(garbage)
del garbage

def run(program):
    gc.collect()
    return decomps.find_target("onnxruntime").run(program)

report = decomps.check(model, x, target=decomps.Target(["linear"], run=run), timeout=60)
assert report.ok and not report.notes, report

@torch.library.custom_op("mine::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x

twice.register_fake(torch.empty_like)
target = decomps.Target(["mine::twice"], run=lambda program: program.module())
report = decomps.check(lambda x: twice(x), x, target=target)
assert report.ok and "ran in this process" in report.notes[0], report
""")
    done = run_python(
        "import runpy; runpy.run_path('script.py', run_name='__main__')", cwd=tmp_path
    )
    assert done.stdout.count("started") == 1

"""Tools that crash or hang become findings, and nothing outlives a run."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import arm_passes
from arm_passes.model.errors import ExecutionError
from arm_passes.model.lower import lower
from arm_passes.model.target import Target
from arm_passes.running import pool
from arm_passes.running.reference import Executor
from tests.verification.models import LENGTH, ROOT, Gate, write


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


@pytest.fixture(scope="module")
def lowered():
    program = torch.export.export(Gate(), (torch.randn(2, 9, 4),), dynamic_shapes=LENGTH)
    return lower(program, Target.named("TOSA-1.1+FP+shape", stock=True)).lowered


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("kill -SEGV $$", "infer_shapes was killed by signal 11"),
        ("echo 'error: no such shape'", "infer_shapes rejected the graph: error: no such shape"),
        ("kill -SEGV $PPID", "the reference model crashed with SIGSEGV"),
    ],
)
def test_the_executor_outlives_a_crash(lowered, body, message, tmp_path, monkeypatch):
    real = pool.find_infer_shapes()
    monkeypatch.setattr(pool, "find_infer_shapes", lambda: script(tmp_path / "tool", body))
    x = torch.randn(2, 5, 4)
    with Executor() as executor:
        with pytest.raises(ExecutionError, match=message):
            executor.run(lowered, [x])
        script(tmp_path / "tool", f'exec "{real}" "$@"')
        torch.testing.assert_close(executor.run(lowered, [x]), [Gate()(x)])


def test_workers_need_no_posix(lowered, monkeypatch):
    monkeypatch.delattr(os, "killpg")
    x = torch.randn(2, 5, 4)
    with Executor() as executor:
        torch.testing.assert_close(executor.run(lowered, [x]), [Gate()(x)])


def test_inputs_that_the_reference_model_would_misread(lowered):
    with Executor() as executor:
        with pytest.raises(ExecutionError, match="has shape"):
            executor.run(lowered, [torch.randn(4, 5, 2)])
        with pytest.raises(ExecutionError, match="is FP32, but is given int32"):
            executor.run(lowered, [torch.ones(2, 5, 4, dtype=torch.int32)])


def test_a_hang_is_a_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "find_infer_shapes", lambda: script(tmp_path / "tool", "exec sleep 600"))
    inputs = (torch.randn(2, 9, 4),)
    report = arm_passes.verify(
        Gate().eval(), inputs, dynamic_shapes=LENGTH, stock=True, trials=1, timeout=0.5
    )
    assert report.exit_code == 1 and "no answer in 0.5 s" in report.faults[0].message


@pytest.mark.slow
def test_ctrl_c_leaves_nothing_behind(tmp_path):
    scratch, pids = tmp_path / "scratch", tmp_path / "pids"
    scratch.mkdir()
    tool = script(tmp_path / "tool", f'echo $$ $PPID >> "{pids}"; exec sleep 600')
    driver = (
        "import signal, sys; from arm_passes import cli; from arm_passes.running import pool;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"pool.find_infer_shapes = lambda: {tool!r}; sys.exit(cli.main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", driver, write(tmp_path / "net.py"), "--stock", "--jobs", "2"]
    environment = {**os.environ, "TMPDIR": str(scratch), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "torch")}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True) as process:
        wait_until(
            lambda: process.poll() is not None or (pids.exists() and pids.read_text().count("\n") == 2)
        )
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].endswith("verify-arm: interrupted\n")
    assert process.returncode == 130
    wait_until(lambda: all(map(has_ended, pids.read_text().split())))
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("always", [False, True])
def test_a_size_is_verified_only_if_its_worker_survives_once(always, tmp_path, monkeypatch):
    real, mark = pool.find_infer_shapes(), tmp_path / "killed"
    when = 'grep -q ", 24, " "$1"' if always else f"[ ! -e '{mark}' ]"
    body = f'if {when}; then touch "{mark}"; kill -KILL $PPID; fi; exec "{real}" "$@"'
    monkeypatch.setattr(pool, "find_infer_shapes", lambda: script(tmp_path / "tool", body))
    report = arm_passes.verify(
        Gate().eval(), (torch.randn(2, 9, 4),), dynamic_shapes=LENGTH, trials=2, jobs=1
    )
    assert report.ok != always and mark.exists()
    assert [each.status for each in report.trials] == ["passed", "skipped" if always else "passed"]

"""The pytest plugin, on a user's suite in a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PASSES = """\
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

size = ShapeEnv().create_unbacked_symint()


def by_creating():
    torch.fx.Graph().call_function(torch.zeros, (size,))


def by_editing():
    node = torch.fx.Graph().call_function(torch.zeros, (1,))
    node.update_arg(0, size)
    return node.graph
"""
CREATING, EDITING = "passes.py:8 in by_creating", "passes.py:13 in by_editing"

SUITE = """\
import contextlib, copy, threading, unittest
import pytest
from arm_passes.symbolic import RawSymIntError, forbid_raw_symints
from passes import by_creating, by_editing

@pytest.fixture
def early():
    by_editing()

@pytest.fixture
def late():
    yield
    by_editing()

@pytest.mark.filterwarnings("ignore:Raw Sym")
def test_copied():
    copy.deepcopy(by_editing())

def test_swallowed():
    with contextlib.suppress(Exception):
        by_creating()

def test_thread():
    thread = threading.Thread(target=by_editing)
    thread.start()
    thread.join()

def test_early(early):
    pass

def test_late(late):
    pass

class Case(unittest.TestCase):
    def test_unittest(self):
        by_editing()

def test_clean():
    pass

def test_refused():
    with pytest.raises(RawSymIntError), forbid_raw_symints():
        by_creating()
"""


def run_pytest(folder, suite, *options):
    (folder / "passes.py").write_text(PASSES)
    (folder / "test_suite.py").write_text(suite)
    command = [sys.executable, "-m", "pytest", "-p", "arm_passes.pytest_plugin", "-Werror", *options]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def listed(output):
    summary = output.partition("= raw SymInts =")[2].partition("\n=")[0]
    return [(place, int(count)) for count, place in re.findall(r"^ +(\d+)  (.*)", summary, re.MULTILINE)]


def test_without_the_option_nothing_is_imported_or_printed(tmp_path):
    done = run_pytest(tmp_path, "import sys\ndef test():\n    assert 'torch' not in sys.modules")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "SymInt" not in done.stdout


@pytest.mark.parametrize("workers", ["-n0", pytest.param("-n2", marks=pytest.mark.slow)])
def test_error_fails_each_test_that_makes_one(tmp_path, workers):
    done = run_pytest(tmp_path, SUITE, "--raw-symints=error", workers)
    assert done.returncode == 1, done.stdout + done.stderr
    failed = re.findall(r"^(?:FAILED|ERROR) \S+::test_(\w+)", done.stdout, re.MULTILINE)
    assert sorted(failed) == ["copied", "early", "late", "swallowed", "thread", "unittest"]
    assert listed(done.stdout) == [(EDITING, 5), (CREATING, 1)]


@pytest.mark.slow
def test_report_lists_each_place_once_and_fails_nothing(tmp_path):
    done = run_pytest(tmp_path, SUITE + "by_editing()", "--raw-symints=report")
    assert done.returncode == 0, done.stdout + done.stderr
    assert listed(done.stdout) == [(EDITING, 6), (CREATING, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_one_made_on_import_fails_the_run_and_counts_once(tmp_path, workers):
    suite = "import passes\npasses.by_editing()\ndef test():\n    pass"
    done = run_pytest(tmp_path, suite, "--raw-symints=error", workers)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "1 passed" in done.stdout
    assert listed(done.stdout) == [(EDITING, 1)]

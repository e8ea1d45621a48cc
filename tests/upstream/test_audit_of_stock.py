"""``pytest --raw-symints=report`` finds the passes of stock ExecuTorch that store raw SymInts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from arm_passes.upstream.arm import RELEASE
from tests.symbolic.test_plugin import listed

ROOT = Path(__file__).parents[2]

if RELEASE >= (1, 5):  # On the release that has the six, `make test-release` must run it.
    pytestmark = pytest.mark.slow

# A reproducer runs stock passes on a dynamic program. Its own verdict is not what is tested here.
SUITE = """\
import pathlib, runpy
import common, pytest

@pytest.mark.parametrize("path", sorted(pathlib.Path(common.__file__).parent.glob("raw_symint_*.py")))
def test_stock_pass(path, monkeypatch):
    monkeypatch.setattr(common, "assert_no_raw_symints", lambda module: None)
    monkeypatch.setattr(common, "assert_runs_like", lambda *args: None)
    runpy.run_path(str(path))
"""

THE_SIX = {
    "ConvertFullLikeToFullPass",
    "DecomposeLinearPass",
    "DecomposeSelectPass",
    "InsertDynamicPaddingPass",
    "RewriteConvPass",
    "SizeAdjustInputPass",
}


def test_the_report_names_the_six_passes_on_the_release_that_has_them(tmp_path):
    (tmp_path / "test_stock.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "-p", "arm_passes.pytest_plugin", "--raw-symints=report"]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "patches/reproducers"])),
    }
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "6 passed" in done.stdout, done.stdout + done.stderr
    blamed = {place.rpartition(" in ")[2].partition(".")[0] for place, _ in listed(done.stdout)}
    # The max pool that one reproducer starts from has raw pads in every release.
    assert blamed == {"RewriteMaxPool2dPass", *(THE_SIX if RELEASE < (1, 5) else ())}

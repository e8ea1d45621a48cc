"""apply_patches.py on a made-up tree and series, and the form of the real series."""

import importlib
import os
import py_compile
import re
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
STOCK = {"first.py": "a = 1\nb = 2\nc = 3\n", "second.py": "x = 1\ny = 2\n"}
FIXED = {"first.py": "a = 1\nb = 4\nc = 3\n", "second.py": "x = 1\nw = 0\ny = 2\n"}
WIRED = {**FIXED, "first.py": "a = 1\nb = 4\nc = 5\n"}


def diff(name, hunk):
    path = f"backends/arm/{name}"
    return f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n{hunk}"


FIX = (
    "Subject: [PATCH 1/2] Fix b\n\n"
    + diff("first.py", "@@ -1,3 +1,3 @@\n a = 1\n-b = 2\n+b = 4\n c = 3\n")
    + diff("second.py", "@@ -1,2 +1,3 @@\n x = 1\n+w = 0\n y = 2\n")
)
WIRING = "Subject: [PATCH 2/2] Wire\n\n" + diff("first.py", "@@ -2,2 +2,2 @@\n b = 4\n-c = 3\n+c = 5\n")


@pytest.fixture
def script(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")
    module = importlib.import_module("apply_patches")
    series = tmp_path / "patches" / "1.6"
    series.mkdir(parents=True)
    (series / "0001-fix.patch").write_text(FIX)
    (series / "0002-go-through-arm_passes.patch").write_text(WIRING)
    monkeypatch.setattr(module, "PATCHES", series.parent)
    return module


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "site päckages" / "executorch"
    (root / "backends" / "arm").mkdir(parents=True)
    (root / "version.py").write_text('__all__ = ["__version__"]\n__version__ = "1.6.0+cpu"\n')
    return root


@pytest.fixture
def arm(root):
    write(root / "backends" / "arm", STOCK)
    return root / "backends" / "arm"


@pytest.fixture
def run(script, root, arm):
    return lambda *arguments: script.main(["--target", str(root), *arguments])


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())


def read(folder):
    """Fails on any folder left behind."""
    return {path.name: path.read_bytes().decode() for path in folder.iterdir()}


def test_apply_check_and_revert_are_safe_twice(run, arm):
    for command, files, check in [("apply", WIRED, 0)] * 2 + [("revert", STOCK, 1)] * 2:
        assert run(command) == 0
        assert run("check") == check
        assert read(arm) == files


@pytest.mark.parametrize("start", [STOCK, WIRED])
def test_fixes_only_ends_without_the_wiring(run, arm, start):
    write(arm, start)
    assert run("apply", "--fixes-only") == 0
    assert read(arm) == FIXED
    assert (run("check", "--fixes-only"), run("check")) == (0, 1)


@pytest.mark.parametrize(("command", "start"), [("apply", STOCK), ("revert", WIRED)])
def test_a_dry_run_writes_nothing(run, arm, capsys, command, start):
    write(arm, start)
    assert run(command, "--dry-run") == 0
    assert read(arm) == start
    assert re.search(f"would {command} +0001  Fix b", capsys.readouterr().out)


def test_a_half_applied_patch_is_reported_and_finished(run, arm, capsys):
    write(arm, {"second.py": FIXED["second.py"]})
    assert run("check") == 1
    assert "partly applied" in capsys.readouterr().out
    assert run("apply") == 0
    assert read(arm) == WIRED


@pytest.mark.parametrize(
    "edit", [lambda text: "# local\n" + text, lambda text: text.replace("\n", "\r\n")], ids=["moved", "crlf"]
)
def test_unrelated_differences_survive(run, arm, edit):
    write(arm, {name: edit(text) for name, text in STOCK.items()})
    for command, files in (("apply", WIRED), ("revert", STOCK)):
        assert run(command) == 0
        assert read(arm) == {name: edit(text) for name, text in files.items()}


@pytest.mark.parametrize(("command", "start"), [("apply", STOCK), ("check", STOCK), ("revert", WIRED)])
@pytest.mark.parametrize("second", ["x = 9\ny = 2\n", "\n" + STOCK["second.py"] * 2], ids=["edited", "twice"])
def test_one_misfit_stops_everything(run, arm, capsys, command, start, second):
    files = {**start, "second.py": second}
    write(arm, files)
    assert run(command) == 2
    assert read(arm) == files
    assert "0001-fix.patch does not fit backends/arm/second.py" in capsys.readouterr().err


def test_a_failed_write_is_rolled_back(run, arm, monkeypatch):
    replace = os.replace

    def refuse_second(source, destination):
        if destination.name == "second.py":
            raise PermissionError(destination)
        replace(source, destination)

    monkeypatch.setattr(os, "replace", refuse_second)
    assert run("apply") == 2
    assert read(arm) == STOCK


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_the_installers_cache_is_untouched(run, arm, tmp_path, link):
    cached = (arm / "first.py").rename(tmp_path / "cached.py")
    cached.chmod(0o640)
    link(cached, arm / "first.py")
    assert run("apply") == 0
    assert read(arm) == WIRED
    assert cached.read_text() == STOCK["first.py"]
    assert (arm / "first.py").stat().st_mode == cached.stat().st_mode


def test_stale_bytecode_is_not_imported(run, arm):
    py_compile.compile(arm / "first.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    assert run("apply") == 0
    subprocess.run([sys.executable, "-c", "import first; assert first.b == 4"], cwd=arm, check=True)


def test_a_source_tree_is_a_target(run, root, arm):
    (root / "version.py").unlink()
    (root / "version.txt").write_text("1.6.0a0\n")
    assert run("apply", "--release", "1.6") == 0
    assert read(arm) == WIRED


def test_the_default_target_is_the_importable_package(script, root, arm, monkeypatch):
    (root / "__init__.py").write_text("raise RuntimeError('must not be imported')")
    monkeypatch.delitem(sys.modules, "executorch", raising=False)
    monkeypatch.syspath_prepend(root.parent)
    assert script.find_root(None) == script.find_root(root.parent) == root


@pytest.mark.parametrize(
    ("version", "options", "message"),
    [
        ("1.3.1", [], "no series for executorch 1.3.1, only for 1.6"),
        ("1.60.0", [], "no series for executorch 1.60.0"),
        ("1.6.0", ["--release", "1.5"], "is executorch 1.6.0, not 1.5"),
        ("unknown", [], "cannot tell the release"),
        ("1.6.0", ["--target", "no such tree"], "has no backends/arm"),
    ],
)
def test_a_wrong_target_is_refused(run, root, arm, capsys, version, options, message):
    (root / "version.py").write_text(f'__version__ = "{version}"\n')
    assert run("apply", *options) == 2
    assert message in capsys.readouterr().err
    assert read(arm) == STOCK


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no changes"),
        (FIX.removesuffix(" y = 2\n"), "wrong length"),
        (FIX.replace("backends/arm/first", "../first"), "outside the tree"),
        (FIX.replace("--- a/backends/arm/first.py", "--- /dev/null"), "not supported"),
        (FIX.replace("first.py", "absent.py"), "absent.py"),
    ],
    ids=["empty", "truncated", "outside", "new file", "missing file"],
)
def test_a_damaged_patch_is_refused(script, run, arm, capsys, text, message):
    (script.PATCHES / "1.6" / "0001-fix.patch").write_text(text)
    assert run("apply") == 2
    assert message in capsys.readouterr().err
    assert read(arm) == STOCK


@pytest.mark.parametrize("release", ["1.4", "1.5", "1.6"])
def test_each_real_series_ends_with_the_wiring_and_names_its_reproducers(script, release):
    folder = REPOSITORY / "patches" / release
    series = script.read_series(folder)
    assert [patch for patch in series if patch.is_wiring] == series[-1:]
    for patch in series:
        (name,) = re.findall(r"^Reproducer: (.+)$", (folder / patch.name).read_text(), re.MULTILINE)
        assert (REPOSITORY / "patches" / "reproducers" / name).is_file()

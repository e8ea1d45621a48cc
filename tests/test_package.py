"""The package works once installed, away from the checkout."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_wheel_and_git_url_install_beside_executorch_and_verify(tmp_path):
    uv = os.environ.get("UV") or shutil.which("uv") or ROOT / ".tools/uv/bin/uv"
    source, python = tmp_path / "source", tmp_path / "env/bin/python"
    shutil.copytree(ROOT / "arm_passes", source / "arm_passes", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    identity = ["-c", "user.name=arm_passes tests", "-c", "user.email=tests@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        run("git", *command, cwd=source)
    run(uv, "build", "--wheel", "--out-dir", tmp_path, source, cwd=tmp_path)
    shutil.copy(ROOT / "examples/strided_conv.py", tmp_path)

    # Without ExecuTorch's extras the newest tosa-tools is allowed, and `make test` covers the other.
    pins = [f"{name}=={metadata.version(name)}" for name in ("executorch", "torch", "torchao")]
    run(uv, "venv", "--python", sys.executable, tmp_path / "env", cwd=tmp_path)
    run(uv, "pip", "install", "--python", python, *pins, "tosa-tools==2026.11.0", cwd=tmp_path)

    for requirement in (next(tmp_path.glob("*.whl")), f"git+{source.as_uri()}"):
        run(
            uv,
            "pip",
            "install",
            "--python",
            python,
            "--reinstall-package=arm-passes",
            requirement,
            cwd=tmp_path,
        )
        assert set(pins) <= set(run(uv, "pip", "freeze", "--python", python, cwd=tmp_path).split())
        assert list(tmp_path.glob("env/lib/*/site-packages/arm_passes/py.typed"))
        command = python.with_name("verify-arm")
        assert "2026.11" in run(command, "--version", cwd=tmp_path)
        report = run(
            command, "strided_conv.py", "--target", "TOSA-1.1+INT+shape", "--trials", "3", cwd=tmp_path
        )
        assert "Verified" in report

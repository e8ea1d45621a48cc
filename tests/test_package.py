"""The package works once installed, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import tosa_reference_model
from executorch.exir._serialize._program import deserialize_pte_binary

from tests.symbolic import test_plugin
from tests.test_docs import python_blocks

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
UV = os.environ.get("UV") or shutil.which("uv") or ROOT / ".tools/uv/bin/uv"
PINS = [f"{name}=={metadata.version(name)}" for name in ("executorch", "torch", "torchao")]

# Stock ExecuTorch gets log1p wrong near -1, so the right values show whose passes ran.
MODEL = """\
import torch

class Log1p(torch.nn.Module):
    def forward(self, x):
        return torch.log1p(x)

ModelUnderTest, ModelInputs = Log1p(), (torch.zeros(4),)
"""

RECIPE = """\
import sys
from executorch.backends.arm.recipes import ArmRecipeType
from executorch.export import ExportRecipe, export
from model import ModelInputs, ModelUnderTest

recipe = ExportRecipe.get_recipe(ArmRecipeType.TOSA_FP)
export(ModelUnderTest, [ModelInputs], recipe).save_to_pte(sys.argv[1])
"""

IMPORTS = """\
import importlib, pkgutil, arm_passes

for module in pkgutil.walk_packages(arm_passes.__path__, "arm_passes."):
    print(importlib.import_module(module.name).__name__)
"""

STOCK_TOOLS = {
    "aot_arm_compiler": "-m executorch.backends.arm.scripts.aot_arm_compiler "
    "-m model.py -d -t TOSA-1.0+FP -o out.pte",
    "recipe": "recipe.py out",
}


def run(*command, cwd, code=0):
    # Without bytecode, each import of torch takes three times as long.
    unset = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def pip(home, command, *arguments):
    return run(UV, "pip", command, "--python", home / "env/bin/python", *arguments, cwd=home)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with a git repository of the package, and an environment that has its wheel and no extra."""
    home = tmp_path_factory.mktemp("installed")
    source = home / "source"
    shutil.copytree(ROOT / "arm_passes", source / "arm_passes", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    identity = ["-c", "user.name=arm_passes tests", "-c", "user.email=tests@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        run("git", *command, cwd=source)
    run(UV, "build", "--wheel", "--out-dir", home, source, cwd=home)

    # Without ExecuTorch's extras the newest tosa-tools is allowed, and `make test` covers the other.
    run(UV, "venv", "--python", sys.executable, home / "env", cwd=home)
    tools = ["tosa-tools==2026.11.0", f"pytest=={metadata.version('pytest')}"]
    pip(home, "install", *PINS, *tools)
    pip(home, "install", *home.glob("*.whl"))
    return home


@pytest.fixture
def python(home):
    return home / "env/bin/python"


@pytest.fixture
def vela(home):
    pip(home, "install", f"ethos-u-vela=={metadata.version('ethos-u-vela')}")
    yield
    pip(home, "uninstall", "ethos-u-vela")


def test_wheel_and_git_url_install_beside_executorch_and_verify(home, python, tmp_path):
    shutil.copy(ROOT / "examples/strided_conv.py", tmp_path)
    for requirement in (f"git+{(home / 'source').as_uri()}", *home.glob("*.whl")):
        pip(home, "install", "--reinstall-package=arm-passes", requirement)
        assert set(PINS) <= set(pip(home, "freeze").split())
        assert list(home.glob("env/lib/*/site-packages/arm_passes/py.typed"))
        command = python.with_name("verify-arm")
        assert "2026.11" in run(command, "--version", cwd=tmp_path)
        report = run(
            command, "strided_conv.py", "--target", "TOSA-1.1+INT+shape", "--trials", "3", cwd=tmp_path
        )
        assert "Verified" in report


def test_each_module_imports_without_the_extras(python, tmp_path):
    (tmp_path / "each.py").write_text(IMPORTS)
    assert "arm_passes.running.ethos_u.vela" in run(python, "each.py", cwd=tmp_path).split()


def test_the_passes_the_hard_error_and_the_repair_of_the_manual(python, tmp_path):
    code = "\n".join(python_blocks(ROOT / "docs/symints.md"))
    (tmp_path / "mine.py").write_text(code)
    line = code[: code.index("repeat.update_arg")].count("\n") + 1
    output = run(python, "mine.py", cwd=tmp_path)
    assert f"mine.py:{line}, in <module>, puts the raw SymInt" in output
    assert re.search("The pass spell_out_views left a raw SymInt .* in node 'aten_view_copy_default'", output)


def test_the_training_of_the_manual(python, vela, tmp_path):
    check = "assert not torch.equal(prepared.gain, torch.ones(4))"
    (tmp_path / "train.py").write_text("\n".join([*python_blocks(ROOT / "docs/training.md"), check]))
    run(python, "train.py", cwd=tmp_path)
    assert (tmp_path / "denoiser.pte").exists()


def test_pytest_finds_the_plugin_by_itself(python, tmp_path):
    (tmp_path / "test_idle.py").write_text("import sys\ndef test():\n    assert 'torch' not in sys.modules")
    run(python.with_name("pytest"), "-Werror", cwd=tmp_path)
    run(python, "-m", "arm_passes", "-m", "pytest", "-Werror", cwd=tmp_path)
    (tmp_path / "passes.py").write_text(test_plugin.PASSES)
    (tmp_path / "test_raw.py").write_text("import passes\ndef test():\n    passes.by_editing()")
    for mode, code in (("report", 0), ("error", 1)):
        output = run(
            python.with_name("pytest"), "test_raw.py", f"--raw-symints={mode}", cwd=tmp_path, code=code
        )
        assert test_plugin.listed(output) == [(test_plugin.EDITING, 1)]


@pytest.mark.parametrize("tool", STOCK_TOOLS)
def test_stock_tools_lower_through_our_classes(python, tmp_path, tool):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "recipe.py").write_text(RECIPE)
    x = np.array([-0.99, -0.9, 0.01, 3], dtype=np.float32)

    def is_right(*launcher):
        run(python, *launcher, *STOCK_TOOLS[tool].split(), cwd=tmp_path)
        (delegate,) = deserialize_pte_binary(
            (tmp_path / "out.pte").read_bytes()
        ).program.backend_delegate_data
        (result,), _ = tosa_reference_model.run(bytes(delegate.data), [x])
        return np.allclose(result, np.log1p(x), rtol=1e-4)

    assert is_right("-m", "arm_passes")
    if tool == "recipe":  # Once is enough to show that the check tells us from stock.
        assert not is_right()

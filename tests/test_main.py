"""``python -m arm_passes`` runs a script as Python does, with our classes in place of Arm's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

SELF_PORTRAIT = """\
import atexit, os, pickle, sys

class Mine:
    pass

print(__name__, __file__, sys.argv, sys.path[:2], "torch" in sys.modules, input())
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine()))).__name__) if __spec__ is None else 0)
sys.exit(7)
"""

EVERY_ROUTE = """\
import copy, multiprocessing, pickle
import executorch.backends.arm as arm
from executorch.backends.arm.ethosu.partitioner import EthosUPartitioner
from executorch.backends.arm.quantizer import *
from executorch.backends.arm.quantizer.arm_quantizer import TOSAQuantizer
from executorch.backends.arm.tosa import partitioner
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.util._factory import create_partitioner, create_quantizer

class Mine(partitioner.TOSAPartitioner):
    def __init__(self, name):
        super().__init__(TosaCompileSpec(name))

tosa = TosaCompileSpec("TOSA-1.0+INT")
ethos_u, vgf = arm.EthosUCompileSpec("ethos-u55-128"), arm.VgfCompileSpec()
made = [
    ("TOSAPartitioner", partitioner.TOSAPartitioner(tosa)),
    ("TOSAPartitioner", Mine("TOSA-1.0+FP")),
    ("TOSAQuantizer", TOSAQuantizer(tosa)),
    ("EthosUPartitioner", EthosUPartitioner(compile_spec=ethos_u)),
    ("EthosUQuantizer", EthosUQuantizer(ethos_u)),
    ("VgfPartitioner", arm.VgfPartitioner(vgf)),
    ("VgfQuantizer", arm.VgfQuantizer(vgf)),
    ("EthosUPartitioner", create_partitioner(ethos_u)),
    ("VgfQuantizer", create_quantizer(vgf)),
]

def check():
    import arm_passes

    for name, each in made:
        assert isinstance(each, getattr(arm_passes, name)), each
        assert each.compile_spec and type(copy.copy(each)) is type(each)
    mine = pickle.loads(pickle.dumps(made[1][1]))
    assert isinstance(mine, Mine) and isinstance(mine, arm_passes.TOSAPartitioner) and mine.compile_spec
    return len(made)

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(check(), pool.apply(check))
"""


def python(*arguments, cwd):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=cwd, env=environment, input="typed", capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("options", "target"),
    [([], ["tools/my.py"]), (["-P"], ["tools/my.py"]), ([], ["-m", "tools.my"]), ([], ["-mtools"])],
)
def test_a_script_cannot_tell_the_difference(tmp_path, options, target):
    (tmp_path / "tools").mkdir()
    for name in ("my.py", "__main__.py"):
        (tmp_path / "tools" / name).write_text(SELF_PORTRAIT)
    arguments = [*target, "--", "-m", "--help", "two words"]
    expected = python(*options, *arguments, cwd=tmp_path)
    assert expected[0] == 7
    assert python(*options, "-Werror", "-m", "arm_passes", *arguments, cwd=tmp_path) == expected


def test_a_folder_runs_and_an_error_keeps_its_traceback(tmp_path):
    (tmp_path / "__main__.py").write_text("import no_such_module")
    code, _, errors = python("-m", "arm_passes", ".", cwd=tmp_path)
    assert code == 1
    assert errors.endswith("ModuleNotFoundError: No module named 'no_such_module'\n")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([], "name a script or a module"),
        (["-m"], "-m needs the name of a module"),
        (["-c", "pass"], "unknown option -c"),
        (["gone.py"], "cannot open 'gone.py'"),
        (["-m", "gone.tool"], "no module named 'gone.tool'"),
        (["-m", "os.tool"], "no module named 'os.tool'"),
        (["-m", ".tool"], "not the name of a module"),
        (["-m", "email"], "without a __main__"),
    ],
)
def test_bad_usage_is_explained(tmp_path, arguments, reason):
    code, _, errors = python("-m", "arm_passes", *arguments, cwd=tmp_path)
    assert code == 2
    assert reason in errors


@pytest.mark.slow
def test_every_route_to_arms_classes_gives_ours_in_a_spawned_child_too(tmp_path):
    (tmp_path / "routes.py").write_text(EVERY_ROUTE)
    code, output, errors = python("-m", "arm_passes", "routes.py", cwd=tmp_path)
    assert (code, output) == (0, "9 9\n"), errors

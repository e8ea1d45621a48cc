"""Runs a script as Python would, with our partitioners and quantizers in place of Arm's."""

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from arm_passes.wiring import wire

USAGE = """\
usage: python -m arm_passes SCRIPT [ARGUMENT ...]
       python -m arm_passes -m MODULE [ARGUMENT ...]

Runs a script or a module with the partitioners and quantizers of arm_passes in place of Arm's.
The arguments and the exit code are the script's own."""


def _refuse(reason: str) -> NoReturn:
    print(f"{USAGE}\n\nerror: {reason}", file=sys.stderr)
    sys.exit(2)


def _run_module(name: str) -> None:
    parts = name.split(".")
    if not all(parts):
        _refuse(f"{name!r} is not the name of a module")
    # One level at a time, so that an ImportError from a package's own code keeps its traceback.
    is_package = True
    for depth in range(1, len(parts) + 1):
        spec = find_spec(".".join(parts[:depth])) if is_package else None
        if spec is None:
            _refuse(f"there is no module named {name!r}")
        is_package = spec.submodule_search_locations is not None
    if is_package and find_spec(f"{name}.__main__") is None:
        _refuse(f"{name!r} is a package without a __main__ module")
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _run_script(script: str) -> None:
    path = os.path.abspath(script)
    if not sys.flags.safe_path:
        del sys.path[0]  # The working directory, which `python -m` adds and `python SCRIPT` does not.
    if pkgutil.get_importer(path) is not None:  # A folder or a zip file, which must hold a __main__.py.
        runpy.run_path(path, run_name="__main__")
        return
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        _refuse(f"cannot open {script!r}: {error.strerror}")
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    # Not runpy: it gives sys.argv[0] and __file__ one value, and takes __main__ away before atexit runs.
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__file__=path, __cached__=None, __builtins__=builtins)
    exec(compile(source, path, "exec"), vars(module))


def main(arguments: list[str]) -> None:
    """Not argparse, since everything after the script's name is the script's, ``--`` and ``-h`` included."""
    first, *rest = arguments or _refuse("name a script or a module")
    if first in ("-h", "--help"):
        print(USAGE)
        return
    wire()
    if first.startswith("-m"):
        name, *rest = [first[2:], *rest] if first[2:] else rest or _refuse("-m needs the name of a module")
        sys.argv[:] = ["-m", *rest]
        _run_module(name)
    elif first.startswith("-"):
        _refuse(f"unknown option {first}; Python's own options go before `-m arm_passes`")
    else:
        sys.argv[:] = arguments
        _run_script(first)


if __name__ == "__main__":
    main(sys.argv[1:])

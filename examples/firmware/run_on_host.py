"""Compiles a C++ program against the runtime in ExecuTorch's wheel, and runs it with an emulated NPU.

    python examples/firmware/run_on_host.py PROGRAM.cpp [ARGUMENT ...]

The program's ``net.h`` is looked for in the current folder. The NPU's interpreter is written in Python, so
the program is built as a shared library, and its ``main`` is called in this process.
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import executorch

import arm_passes


def run(source: str, *arguments: str) -> int:
    arm_passes.register_backends()
    root = next(Path(each) for each in executorch.__path__ if Path(each, "include").exists())
    includes = ".", root / "include", root / "include/executorch/runtime/core/portable_type/c10"
    flags = ["-std=c++17", "-shared", "-fPIC", "-fno-rtti", "-DC10_USING_CUSTOM_GENERATED_MACROS"]
    flags += [*(f"-I{each}" for each in includes), f"-L{root / 'lib'}"]
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder, "program.so"))
        subprocess.run(["c++", *flags, source, "-lexecutorch", "-o", library], check=True)
        program = ctypes.CDLL(library)
    words = [each.encode() for each in (source, *arguments)]
    status = program.main(len(words), (ctypes.c_char_p * (len(words) + 1))(*words))
    program.fflush(None)
    return status


if __name__ == "__main__":
    sys.exit(run(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)

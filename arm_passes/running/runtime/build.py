"""Compiles ``host_backend.cpp`` against the installed ExecuTorch wheel, once. Imports no torch."""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path

import executorch

from arm_passes.model.errors import UsageError

_SOURCE = Path(__file__).with_name("host_backend.cpp")


def _wheel() -> Path:
    for root in map(Path, executorch.__path__):
        if any(root.glob("lib/libexecutorch.*")):
            return root
    raise UsageError("this executorch wheel has no runtime library to build on; those of 1.5 and later do")


def host_library() -> Path:
    """The path of the shared library. Raises ``UsageError`` with the cause if it cannot be built."""
    root, compiler = _wheel(), shlex.split(os.environ.get("CXX") or "c++")
    digest = hashlib.sha256(_SOURCE.read_bytes() + f"{root} {metadata.version('executorch')}".encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "arm_passes")
    if (library := cache / f"host_backend_{digest.hexdigest()[:16]}.so").exists():
        return library
    if not shutil.which(compiler[0]):
        raise UsageError(f"there is no C++ compiler called {compiler[0]}; install one, or set CXX")
    includes = root / "include", root / "include/executorch/runtime/core/portable_type/c10"
    flags = ["-std=c++17", "-shared", "-fPIC", "-fno-rtti", "-DC10_USING_CUSTOM_GENERATED_MACROS"]
    flags += [
        *(f"-I{each}" for each in includes),
        f"-L{root / 'lib'}",
        "-Xlinker",
        "-rpath",
        "-Xlinker",
        str(root / "lib"),
    ]
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as folder:  # Another process must never load half a file.
            built = Path(folder, library.name)
            command = [*compiler, *flags, str(_SOURCE), "-lexecutorch", "-o", str(built)]
            subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
            built.replace(library)
    except subprocess.CalledProcessError as error:
        raise UsageError(
            f"{compiler[0]} cannot build the host backend: {error.stderr.strip()[:400]}"
        ) from error
    except OSError as error:
        raise UsageError(
            f"cannot build the host backend in {cache}: {error.strerror}; set XDG_CACHE_HOME"
        ) from error
    return library

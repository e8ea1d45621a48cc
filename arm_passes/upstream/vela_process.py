"""Runs vela in a process of its own, since its native code crashes on some graphs, and mends its stream."""

import signal
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from arm_passes.upstream.arm import imported
from arm_passes.upstream.formats.ethos_u_waits import with_missing_waits

_REPORTED_ERRORS = (1, 2)  # The exit status after an exception, and after a wrong option.
_KILLED = -9

_mends: ContextVar[bool | None] = ContextVar("vela_stream_is_mended", default=None)  # None: vela runs here.


class VelaRefusal(RuntimeError):
    """Vela cannot compile a graph. Errors in its options or its configuration file are of other types."""


def _run(arguments: list[str]) -> int:
    command = [sys.executable, "-P", "-m", "ethosu.vela", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode == _KILLED:
        raise MemoryError("the system killed vela, most likely for lack of memory")
    if done.returncode not in (0, *_REPORTED_ERRORS):
        cause = signal.Signals(-done.returncode).name if done.returncode < 0 else f"status {done.returncode}"
        raise VelaRefusal(f"it crashed with {cause}")
    if done.returncode == 0:
        sys.stdout.write(done.stdout)
        sys.stderr.write(done.stderr)
    return done.returncode


def _mend(arguments: list[str]) -> None:
    """Edits vela's output file, from which the backend makes the delegate."""
    *_, folder = (each.partition("=")[2] for each in arguments if each.startswith("--output-dir="))
    with np.load(path := Path(folder, "out_vela.npz")) as raw:
        payload = raw["cmd_data"].tobytes()
        if (mended := with_missing_waits(payload)) == payload:
            return
        others = {name: raw.zip.read(name) for name in raw.zip.namelist() if name != "cmd_data.npy"}
    np.savez(path, cmd_data=np.frombuffer(mended, np.uint8))
    with zipfile.ZipFile(path, "a") as archive:  # Some are pickled, so they are copied and not loaded.
        for name, data in others.items():
            archive.writestr(name, data)


class _Vela:
    """Stands for vela's module in the backend."""

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("ethosu.vela.vela"), name)

    def main(self, arguments: list[str]) -> int:
        """A run that ends in an error, and no crash, is repeated here, to raise vela's own exception."""
        if _mends.get() is not None and _run(arguments) == 0:
            if _mends.get():
                _mend(arguments)
            return 0
        return self.__getattr__("main")(arguments)


@contextmanager
def vela_apart(mends: bool) -> Iterator[None]:
    """Meanwhile, a crash of the vela that Arm's backend calls on this thread is a ``VelaRefusal``.

    Without ``mends``, the stream stays as stock ExecuTorch would get it.
    """
    imported("backends.arm", "arm_vela").vela = _Vela()
    token = _mends.set(mends)
    try:
        yield
    finally:
        _mends.reset(token)

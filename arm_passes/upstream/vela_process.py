"""Runs vela in a process of its own, since its native code crashes on some graphs."""

import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from arm_passes.upstream.arm import imported

_REPORTED_ERRORS = (1, 2)  # The exit status after an exception, and after a wrong option.
_KILLED = -9

_is_apart = ContextVar("vela_runs_apart", default=False)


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


class _Vela:
    """Stands for vela's module in the backend."""

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("ethosu.vela.vela"), name)

    def main(self, arguments: list[str]) -> int:
        """A run that ends in an error, and no crash, is repeated here, to raise vela's own exception."""
        if _is_apart.get() and _run(arguments) == 0:
            return 0
        return self.__getattr__("main")(arguments)


@contextmanager
def vela_apart() -> Iterator[None]:
    """Meanwhile, a crash of the vela that Arm's backend calls on this thread is a ``VelaRefusal``."""
    imported("backends.arm", "arm_vela").vela = _Vela()
    token = _is_apart.set(True)
    try:
        yield
    finally:
        _is_apart.reset(token)

"""A worker process with ExecuTorch's runtime in it."""

import atexit
import functools
import os
import tempfile
import threading
from pathlib import Path
from typing import Any

from arm_passes.model.errors import ExecutionError
from arm_passes.running.pool import Worker

_MODULE = "arm_passes.running.runtime.process"
_START_SECONDS = 300


class RemoteRuntime:
    """It starts at once, so that its imports overlap the caller's work, and again after a crash."""

    def __init__(self, name: str = "ExecuTorch's runtime", environment: dict[str, str] | None = None) -> None:
        self._name, self._folder = name, tempfile.TemporaryDirectory(prefix="verify-arm-")
        self._environment = {"TMPDIR": self._folder.name, **(environment or {})}
        self._calls, self._state, self._closed = threading.Lock(), threading.Lock(), False
        self._worker = Worker(_MODULE, Path(self._folder.name), self._environment)

    def close(self) -> None:
        with self._state:
            self._closed = True
            self._worker.close()
            self._folder.cleanup()

    def call(self, function: str, *arguments: Any, timeout: float = 0) -> Any:
        """Calls a function of ``process.py``. ``timeout`` is in seconds, and excludes the start."""
        with self._calls:
            with self._state:
                if self._closed:
                    raise ExecutionError(f"{self._name} is closed")
                if not self._worker.alive:
                    self._worker.close()
                    self._worker = Worker(_MODULE, Path(self._folder.name), self._environment)
            self._worker.call(self._name, ("os.getpid",), _START_SECONDS)
            return self._worker.call(
                self._name, (f"{_MODULE}.{function}", *arguments), timeout or _START_SECONDS
            )


@functools.cache
def _runtime_of(process: int) -> RemoteRuntime:
    runtime = RemoteRuntime()
    atexit.register(lambda: runtime.close() if os.getpid() == process else None)
    return runtime


def shared_runtime() -> RemoteRuntime:
    """One for all verifications in this process, since importing torch takes seconds. A fork gets its own."""
    return _runtime_of(os.getpid())

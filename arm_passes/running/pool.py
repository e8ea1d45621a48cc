"""Worker processes for the TOSA tools and vela's weight decoder, which can crash, hang and hold the GIL."""

import contextlib
import os
import pickle
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from importlib import metadata, util
from pathlib import Path
from typing import Any

import numpy as np

from arm_passes.model.errors import ExecutionError, KilledError, TimedOutError, UsageError

_SCRIPT = Path(__file__).with_name("worker.py")
_BINARIES = ("tosa_tools/bin", "bin")
_SIGKILL = 9
_INSTALL = "install it with: pip install tosa-tools"


def find_tool(name: str) -> str:
    """The path of a program that tosa-tools installs off PATH, in a place that varies."""
    if util.find_spec("tosa_reference_model") is None:
        raise UsageError(f"the TOSA reference model is missing; {_INSTALL}")
    places = [
        str(each.locate_file(folder))
        for each in metadata.distributions(name="tosa-tools")
        for folder in _BINARIES
    ]
    if found := shutil.which(name, path=os.pathsep.join([*places, *os.get_exec_path()])):
        return found
    raise UsageError(f"{name} is missing; {_INSTALL}")


def find_infer_shapes() -> str:
    return find_tool("infer_shapes")


class Worker:
    """A process that calls functions for us. It imports ``module`` as it starts."""

    def __init__(self, module: str, folder: Path, variables: dict[str, str]) -> None:
        self._log = folder / "log"
        self._timed_out = False
        with self._log.open("ab") as log:
            # A session of its own: Ctrl-C reaches the parent alone, and one signal ends infer_shapes too.
            self._process = subprocess.Popen(
                [sys.executable, str(_SCRIPT), module],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **variables},
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, name: str, request: tuple, timeout: float) -> Any:
        """``request`` is a function's full name and its arguments. ``name`` is what messages call it."""
        assert self._process.stdin and self._process.stdout
        os.truncate(self._log, 0)
        watchdog = threading.Timer(timeout, self._expire)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            reply = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)  # For its own status, not that of our signal.
            self.close()
            if self._timed_out:
                raise TimedOutError(f"{name} gave no answer in {timeout:g} s (--timeout)") from None
            status = self._process.returncode
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            reply = KilledError() if status == -_SIGKILL else ExecutionError(f"{name} crashed with {cause}")
        except BaseException:
            self.kill()  # Its reply would be taken for the next request's.
            raise
        finally:
            watchdog.cancel()
        if isinstance(reply, KilledError):
            raise KilledError(f"the system killed {name}, most likely for lack of memory")
        if isinstance(reply, ExecutionError):
            raise type(reply)(f"{reply}{self._complaint()}")
        return reply

    def _expire(self) -> None:
        self._timed_out = True
        self.kill()

    def _complaint(self) -> str:
        """The line of the tools' output that is most likely to give the cause."""
        text = re.sub(r"\x1b\[[\d;]*m", "", self._log.read_text(errors="replace"))
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        for index, line in enumerate(lines):
            if re.search("error|fail", line, re.IGNORECASE):
                # The reference model gives its own source position first, and the cause on the next line.
                positioned = re.search(r"\.(cc|cpp|h):\d+", line) and line.endswith((":", ")"))
                return ": " + (lines[index + 1] if positioned and lines[index + 1 :] else line)
        return f": {lines[-1]}" if lines else ""

    def kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, _SIGKILL) if hasattr(os, "killpg") else self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        for pipe in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                pipe.close()  # type: ignore[union-attr]


class WorkerPool:
    """``jobs`` persistent workers, shared between threads. One that dies is replaced on next use."""

    def __init__(self, jobs: int, timeout: float) -> None:
        self._tool = find_infer_shapes()
        self._timeout = timeout
        self._folder = tempfile.TemporaryDirectory(prefix="verify-arm-")
        self._lock = threading.Lock()
        self._closed = False
        self._workers: dict[int, Worker] = {}
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        try:
            # Started now, so that their imports overlap whatever the caller does next.
            for slot in range(jobs):
                self._worker(slot)
                self._idle.put(slot)
        except BaseException:
            self.close()
            raise

    def _worker(self, slot: int) -> Worker:
        with self._lock:
            if self._closed:
                raise ExecutionError("the executor is closed")
            if slot in self._workers and not self._workers[slot].alive:
                self._workers.pop(slot).close()
            if slot not in self._workers:
                folder = tempfile.mkdtemp(dir=self._folder.name)
                self._workers[slot] = Worker("arm_passes.running.tosa_process", Path(folder), {})
            return self._workers[slot]

    def call(self, name: str, *request: Any) -> Any:
        """``Worker.call``, on a worker that is idle."""
        slot = self._idle.get()
        try:
            with contextlib.suppress(KilledError):  # Others may have held the memory.
                return self._worker(slot).call(name, request, self._timeout)
            return self._worker(slot).call(name, request, self._timeout)
        finally:
            self._idle.put(slot)

    def run_tosa(
        self,
        tosa: bytes,
        arrays: list[np.ndarray],
        dtypes: list[str],
        level: str = "NONE",
        inner: bool = False,
    ) -> list[np.ndarray]:
        """Resolves the shapes of ``tosa`` for ``arrays``, whose torch dtypes are named, and runs it.

        With ``inner``, the quantized tensors inside the graph follow its outputs.
        """
        function = "arm_passes.running.tosa_process.answer"
        return self.call("the reference model", function, tosa, arrays, dtypes, level, inner, self._tool)

    def run_stream(self, *arguments: Any) -> list[np.ndarray]:
        """Runs an Ethos-U delegate, with the arguments of ``ethos_u.run_delegate``."""
        return self.call("the Ethos-U interpreter", "arm_passes.running.stream_process.answer", *arguments)

    def locate(self, tosa: bytes, flags: list[str], arrays: list[np.ndarray]) -> Any:
        """The first operator of ``tosa`` that vela compiles wrongly with these ``flags``, or None."""
        return self.call("vela", "arm_passes.running.stream_process.locate", tosa, flags, arrays, self._tool)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._workers.values():
                worker.close()
            self._folder.cleanup()

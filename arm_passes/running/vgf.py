"""Executes VGF programs with ``executorch.runtime``, on a Vulkan driver for the CPU."""

import os
import platform
import tempfile
import threading
from collections.abc import Sequence
from importlib import util
from pathlib import Path
from typing import Any

from arm_passes.model.errors import ExecutionError, UsageError
from arm_passes.model.graphs import Result
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import Shapes
from arm_passes.running.pool import Worker
from arm_passes.upstream.tools import install_command

PREFIX_VARIABLE = "ARM_PASSES_VULKAN_PREFIX"

_INSTALLED = Path(".tools", "vulkan")
_SYSTEM = (Path("/usr/local"), Path("/usr"))
_LAYERS = "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation"
_START_SECONDS = 300
_INSTALL = (
    "run scripts/install_vulkan.sh, or: micromamba create -p DIR -c conda-forge mesa-lavapipe "
    f"libvulkan-loader, and set {PREFIX_VARIABLE}=DIR"
)


def _find_driver() -> tuple[Path, Path]:
    """A prefix that holds lavapipe, and the file that describes it. The system's, often too old, is last."""
    if chosen := os.environ.get(PREFIX_VARIABLE):
        prefixes, problem = [Path(chosen)], f"{PREFIX_VARIABLE} is {chosen}, which holds no lavapipe driver"
    else:
        conda = [Path(active)] if (active := os.environ.get("CONDA_PREFIX")) else []
        prefixes = [*conda, _INSTALLED, Path(__file__).parents[2] / _INSTALLED, *_SYSTEM]
        problem = "running VGF needs lavapipe, a Vulkan driver for the CPU"
    for prefix in map(Path.resolve, prefixes):
        for name in (f"lvp_icd.{platform.machine()}.json", "lvp_icd.json"):
            if (driver := prefix / "share" / "vulkan" / "icd.d" / name).is_file():
                return prefix, driver
    raise UsageError(f"{problem}; {_INSTALL}")


def vulkan_environment() -> dict[str, str]:
    """The variables with which a new process runs VGF on lavapipe, through Arm's emulation layers."""
    package = util.find_spec("emulation_layer")
    if package is None or package.origin is None:
        raise UsageError("running VGF needs the vgf extra: " + install_command("vgf"))
    layers = Path(package.origin).with_name("deploy")
    prefix, driver = _find_driver()
    libraries = [*layers.glob("lib*"), *([] if prefix in _SYSTEM else [prefix / "lib"])]
    inherited = filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    return {
        "VK_DRIVER_FILES": str(driver),
        "VK_ICD_FILENAMES": str(driver),  # What older loaders read.
        "VK_LAYER_PATH": str(layers / "share" / "vulkan" / "explicit_layer.d"),
        "VK_INSTANCE_LAYERS": _LAYERS,
        "LD_LIBRARY_PATH": os.pathsep.join([*map(str, libraries), *inherited]),
    }


class VgfRuntime:
    """A worker process: libraries are chosen as a process starts, and a driver can crash or hang.

    ``timeout`` is in seconds, for loading and running one method.
    """

    def __init__(self, timeout: float = 120) -> None:
        self._environment, self._timeout = vulkan_environment(), timeout
        self._folder = tempfile.TemporaryDirectory(prefix="verify-arm-")
        self._pte = Path(self._folder.name, "program.pte")
        self._calls, self._state = threading.Lock(), threading.Lock()
        self._closed = self._checked = False
        self._worker = self._start()  # Now, so that its imports overlap whatever the caller does next.

    def __enter__(self) -> "VgfRuntime":
        return self

    def __exit__(self, *exception: object) -> None:
        with self._state:
            self._closed = True
            self._worker.close()
            self._folder.cleanup()

    def _start(self) -> Worker:
        return Worker(
            "the VGF runtime",
            "arm_passes.running.vgf_process",
            Path(self._folder.name),
            self._environment,
        )

    def check(self) -> None:
        """Refuses an installation that cannot run VGF, so that no model takes the blame."""
        with self._state:
            if self._closed:
                raise ExecutionError("the VGF runtime is closed")
            if self._checked and not self._worker.alive:
                self._worker.close()
                self._worker, self._checked = self._start(), False
        if not self._checked:
            try:
                is_built_in = self._worker.call((None,), _START_SECONDS)
            except ExecutionError as error:
                driver = self._environment["VK_DRIVER_FILES"]
                raise UsageError(f"cannot run VGF: {error}. The driver is {driver}; {_INSTALL}") from error
            if not is_built_in:
                raise UsageError(
                    "cannot run VGF: this executorch's runtime lacks the backend; the 1.6 wheels have it"
                )
            self._checked = True

    def load(self, pte: bytes, methods: dict[str, Shapes] | None = None) -> None:
        self._methods = methods or {}
        self._pte.write_bytes(pte)

    def run(self, method: str, *calls: Sequence[Any]) -> list[list[Any]]:
        """The outputs of one instance of a method of the loaded program, for the flat inputs of each call."""
        with self._calls:
            self.check()
            return self._worker.call((str(self._pte), method, list(map(list, calls))), self._timeout)

    def run_calls(self, calls: Sequence[Sample]) -> list[Result]:
        method = next(name for name, shapes in self._methods.items() if shapes == calls[0].shapes)
        return [Result(outputs) for outputs in self.run(method, *(each.inputs for each in calls))]

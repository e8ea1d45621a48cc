"""Executes VGF programs with ``executorch.runtime``, on a Vulkan driver for the CPU."""

import os
import platform
from collections.abc import Sequence
from importlib import util
from pathlib import Path
from types import SimpleNamespace

from arm_passes.model.errors import ExecutionError, UsageError
from arm_passes.model.graphs import Result
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import Shapes
from arm_passes.running.base import Runner, name_for
from arm_passes.running.runtime.remote import RemoteRuntime
from arm_passes.upstream.tools import install_command

PREFIX_VARIABLE = "ARM_PASSES_VULKAN_PREFIX"

_INSTALLED = Path(".tools", "vulkan")
_SYSTEM = (Path("/usr/local"), Path("/usr"))
_LAYERS = "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation"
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
        prefixes = [*conda, _INSTALLED, Path(__file__).parents[3] / _INSTALLED, *_SYSTEM]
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


class VgfRuntime(RemoteRuntime):
    """A worker of its own, since a process chooses its Vulkan libraries as it starts.

    ``timeout`` is in seconds, for loading and running one method.
    """

    def __init__(self, timeout: float = 120) -> None:
        super().__init__("the VGF runtime", vulkan_environment())
        self._timeout = timeout

    def __enter__(self) -> "VgfRuntime":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def check(self) -> None:
        """Refuses an installation that cannot run VGF, so that no model takes the blame."""
        try:
            is_built_in = self.call("has_vgf")
        except ExecutionError as error:
            driver = self._environment["VK_DRIVER_FILES"]
            raise UsageError(f"cannot run VGF: {error}. The driver is {driver}; {_INSTALL}") from error
        if not is_built_in:
            raise UsageError(
                "cannot run VGF: this executorch's runtime lacks the backend; the 1.6 wheels have it"
            )

    def runner(self, pte: bytes, shapes: dict[str, Shapes], share_state: bool = False) -> Runner:
        """Runs ``pte``, whose methods take these ``shapes``."""

        def run_calls(calls: Sequence[Sample]) -> list[Result]:
            named = [(name_for(shapes, each), each.inputs) for each in calls]
            return list(map(Result, self.call("run", pte, share_state, named, timeout=self._timeout)))

        return SimpleNamespace(run_calls=run_calls)

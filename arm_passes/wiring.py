"""Makes Arm's partitioner and quantizer classes construct ours, in this process and with no file patched.

The classes themselves are changed, not the names that lead to them, so every way of importing one is
covered, and so is a user's subclass. Nothing is imported early: a script may still set up its environment
before it imports torch.
"""

import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from multiprocessing import spawn
from types import ModuleType
from typing import Any

import arm_passes

# The Ethos-U and VGF classes derive from these.
_BASES = {
    "executorch.backends.arm.tosa.partitioner": "TOSAPartitioner",
    "executorch.backends.arm.quantizer.arm_quantizer": "TOSAQuantizer",
}


def _new_corrected(cls: type, *args: Any, **kwargs: Any) -> Any:
    return object.__new__(arm_passes.corrected_class(cls))


def _wire_module(module: ModuleType) -> None:
    getattr(module, _BASES[module.__name__]).__new__ = staticmethod(_new_corrected)


class _WiringLoader:
    """A module's own loader, which wires the module once it has run."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self.loader.exec_module(module)
        _wire_module(module)


class _WiringFinder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _BASES:
            return None
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                spec.loader = _WiringLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _WireWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return wire, ()


def wire() -> None:
    """From now on Arm's classes construct ours, here and in the children of ``multiprocessing``."""
    if any(isinstance(finder, _WiringFinder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _WiringFinder())
    for name in _BASES.keys() & sys.modules.keys():
        _wire_module(sys.modules[name])

    # A spawned child starts from a fresh interpreter, and unpickles this before it imports the script.
    stock_data = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {**stock_data(name), __name__: _WireWhenUnpickled()}

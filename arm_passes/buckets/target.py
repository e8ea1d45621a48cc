"""The quantizer, partitioner and compiler that go with a compile spec."""

from importlib import util
from typing import Any

import arm_passes
from arm_passes.buckets.errors import UsageError
from arm_passes.upstream import hardware, tools

__all__ = ["BucketTarget", "require_compiler"]

_COMPILERS = {"EthosU": ("ethosu", "ethos-u"), "Vgf": ("model_converter", "vgf")}


def require_compiler(family: str, target: str) -> None:
    """Refuses a target whose optional extra is not installed, and gives the command that installs it."""
    if family in _COMPILERS:
        module, extra = _COMPILERS[family]
        if util.find_spec(module) is None:
            raise UsageError(f"target {target} needs the {extra} extra: pip install 'arm-passes[{extra}]'")


class BucketTarget:
    """``family`` is the prefix of the target's class names."""

    def __init__(self, compile_spec: Any) -> None:
        if (family := hardware.family_of(compile_spec)) is None:
            raise UsageError(
                f"{compile_spec!r:.80} is no EthosUCompileSpec, VgfCompileSpec or TosaCompileSpec"
            )
        if hardware.writes_data_files(compile_spec):
            raise UsageError("buckets make one .pte and share weights in it; drop external_block_placements")
        self.family, self.compile_spec = family, compile_spec
        names = {"TOSA": str(compile_spec.tosa_spec), "Vgf": "vgf"}
        self.name: str = names.get(family) or compile_spec.target.lower()
        require_compiler(family, self.name)

    def quantizer(self) -> Any:
        """A quantizer with Arm's symmetric int8 configuration."""
        quantizer = getattr(arm_passes, f"{self.family}Quantizer")(self.compile_spec)
        quantizer.set_global(tools.int8_configuration())
        return quantizer

    def partitioner(self, method: str) -> Any:
        return getattr(arm_passes, f"{self.family}Partitioner")(
            hardware.for_method(self.compile_spec, method)
        )

"""What ``--target`` names, and the quantizer and partitioner for it."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import arm_passes
from arm_passes.buckets.target import require_compiler
from arm_passes.upstream import tools
from arm_passes.verification.errors import UsageError

__all__ = ["Target", "parse_target"]

ETHOS_U = tuple(
    f"ethos-{family}-{macs}"
    for family, sizes in {
        "u55": (32, 64, 128, 256),
        "u65": (256, 512),
        "u85": (128, 256, 512, 1024, 2048),
    }.items()
    for macs in sizes
)


@dataclass(frozen=True)
class Target:
    """``family`` is the prefix of the target's class names, stock and ours."""

    name: str
    family: Literal["TOSA", "EthosU", "Vgf"]
    compile_spec: Any

    @property
    def is_hardware(self) -> bool:
        return self.family != "TOSA"

    @property
    def runs_float(self) -> bool:
        return self.compile_spec.tosa_spec.support_float()

    @property
    def runs_integer(self) -> bool:
        return self.compile_spec.tosa_spec.support_integer()

    def partitioner(self, stock: bool) -> Any:
        return self._make("Partitioner", stock)

    def quantizer(self, stock: bool) -> Any:
        """A quantizer with Arm's symmetric int8 configuration."""
        quantizer = self._make("Quantizer", stock)
        quantizer.set_global(tools.int8_configuration())
        return quantizer

    def _make(self, role: str, stock: bool) -> Any:
        kind = tools.stock_class(self.family, role) if stock else getattr(arm_passes, self.family + role)
        made = kind(self.compile_spec)
        if stock and type(made) is not kind:
            raise UsageError(
                "--stock needs stock ExecuTorch, and this one has the wiring patch; revert it first"
            )
        return made


def parse_target(text: str) -> Target:
    """The target that ``text`` names, in any letter case."""
    name = text.strip().lower()
    if name in ETHOS_U:
        require_compiler("EthosU", name)
        return Target(name, "EthosU", tools.stock_class("EthosU", "CompileSpec")(name))
    if name == "vgf":
        require_compiler("Vgf", name)
        return Target(name, "Vgf", tools.stock_class("Vgf", "CompileSpec")())
    if name.startswith("ethos"):
        raise UsageError(f"unknown target {text!r}; the Ethos-U targets are {', '.join(ETHOS_U)}")
    hint = "use a TOSA specification such as TOSA-1.1+FP+shape or TOSA-1.1+INT+shape, ethos-u85-256 or vgf"
    name = re.sub(r"^tosa|(?<=\+)(fp|int)(?=\+|$)", lambda match: match[0].upper(), name)
    try:
        return Target(name, "TOSA", tools.stock_class("TOSA", "CompileSpec")(name))
    except (ValueError, RuntimeError) as error:
        cause = f" ({str(error).rstrip('.')})" if name.startswith("TOSA") else ""
        raise UsageError(f"unknown target {text!r}{cause}; {hint}") from error

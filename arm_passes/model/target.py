"""What a model is lowered for, and the quantizer and partitioner that go with it."""

import configparser
import functools
import re
from dataclasses import dataclass
from importlib import util
from pathlib import Path
from typing import Any

from arm_passes.lowering.drop_in import corrected_class
from arm_passes.model.accuracy.quantizer import sixteen_bit_quantizer
from arm_passes.model.errors import UsageError
from arm_passes.model.files import PathLike, check_file
from arm_passes.passes.pipeline import When
from arm_passes.upstream import hardware, release, tools

_MACS = {"u55": (32, 64, 128, 256), "u65": (256, 512), "u85": (128, 256, 512, 1024, 2048)}
ETHOS_U = tuple(f"ethos-{family}-{macs}" for family, sizes in _MACS.items() for macs in sizes)
_COMPILERS = {"EthosU": ("ethosu", "ethos-u"), "Vgf": ("model_converter", "vgf")}


def _config_path(path: Path) -> str:
    """The absolute path, since vela looks for a relative one among its own files."""
    check_file(path)
    if path.suffix != ".ini":
        raise UsageError(f"vela reads a configuration only from a file that ends in .ini, unlike {path}")
    if " " in str(path.absolute()):
        raise UsageError(f"ExecuTorch splits vela's options at spaces, so it cannot read {path.absolute()}")
    return str(path.absolute())


def _only_choices(compile_spec: Any, path: PathLike) -> dict[str, str]:
    """The memory mode and the system config of a board's own file, where it has just one."""
    found = {}
    for kind in ("memory_mode", "system_config"):
        try:
            choices = hardware.vela_choices(compile_spec, kind) or []
        except (configparser.Error, UnicodeDecodeError) as error:
            raise UsageError(f"{path} is not a vela configuration: {str(error).splitlines()[0]}") from error
        if not choices:
            raise UsageError(f"{path} has no section [{kind.title()}.NAME]")
        if len(choices) == 1:
            found[kind] = choices[0]
    return found


@dataclass(frozen=True)
class Target:
    """``family`` is the prefix of the target's class names: TOSA, EthosU or Vgf."""

    name: str
    family: str
    compile_spec: Any
    stock: bool = False
    grouping: When = When.ALWAYS

    @classmethod
    def of(cls, compile_spec: Any, stock: bool = False, name: str | None = None) -> "Target":
        """Refuses a target whose compiler is not installed."""
        if (family := hardware.family_of(compile_spec)) is None:
            raise UsageError(
                f"{compile_spec!r:.80} is no EthosUCompileSpec, VgfCompileSpec or TosaCompileSpec"
            )
        name = (
            name
            or {"TOSA": str(compile_spec.tosa_spec), "Vgf": "vgf"}.get(family)
            or compile_spec.target.lower()
        )
        if family in _COMPILERS and util.find_spec(_COMPILERS[family][0]) is None:
            raise UsageError(
                f"target {name} needs its compiler: {tools.install_command(_COMPILERS[family][1])}"
            )
        if family == "EthosU" and not stock:
            release.check_vela()
        target = cls(name, family, compile_spec, stock)
        for kind, chosen in target.board.items():
            known = hardware.vela_choices(compile_spec, kind)
            if known is not None and chosen not in known:
                raise UsageError(
                    f"unknown {kind.replace('_', ' ')} {chosen!r} for {name}; choose from {', '.join(known)}"
                )
        return target

    @classmethod
    def named(
        cls,
        text: str,
        stock: bool = False,
        vela_config: PathLike | None = None,
        optimise: str | None = None,
        **board: str | None,
    ) -> "Target":
        """The target that ``text`` names. It and the ``board``'s settings may be in any letter case."""
        name, given = (
            text.strip().lower(),
            {kind: each.strip() for kind, each in board.items() if each is not None},
        )
        if name in ETHOS_U:
            make: Any = tools.stock_class("EthosU", "CompileSpec")
            cls.of(make(name))
            make = functools.partial(make, extra_flags=[f"--optimise={optimise}"] if optimise else [])
            if vela_config is not None:
                make = functools.partial(make, config_ini=_config_path(Path(vela_config)))
                given = _only_choices(make(name), vela_config) | given
            default = make(name)
            spelled = {
                each.lower(): each for kind in given for each in hardware.vela_choices(default, kind) or ()
            }
            return cls.of(
                make(name, **{k: spelled.get(v.lower().replace("-", "_"), v) for k, v in given.items()}),
                stock,
            )
        if (given or vela_config is not None or optimise) and not name.startswith("ethos"):
            options = "--memory-mode, --system-config, --vela-config and --optimise"
            raise UsageError(f"{options} are for Ethos-U targets, not {text}")
        if name == "vgf":
            return cls.of(tools.stock_class("Vgf", "CompileSpec")(), stock)
        if name.startswith("ethos"):
            raise UsageError(f"unknown target {text!r}; the Ethos-U targets are {', '.join(ETHOS_U)}")
        hint = (
            "use a TOSA specification such as TOSA-1.1+FP+shape or TOSA-1.1+INT+shape, ethos-u85-256 or vgf"
        )
        name = re.sub(r"^tosa|(?<=\+)(fp|int)(?=\+|$)", lambda match: match[0].upper(), name)
        try:
            return cls.of(tools.stock_class("TOSA", "CompileSpec")(name), stock, name)
        except (ValueError, RuntimeError) as error:
            cause = f" ({str(error).rstrip('.')})" if name.startswith("TOSA") else ""
            raise UsageError(f"unknown target {text!r}{cause}; {hint}") from error

    @property
    def spec(self) -> Any:
        """The TOSA specification."""
        return self.compile_spec.tosa_spec

    @property
    def has_16_bits(self) -> bool:
        return bool(self.spec.support_extension("int16"))

    @property
    def board(self) -> dict[str, str]:
        """On Ethos-U, the ``memory_mode`` and ``system_config`` that vela is given."""
        kinds = ("memory_mode", "system_config") if self.family == "EthosU" else ()
        return {
            kind: chosen
            for kind in kinds
            if (chosen := hardware.vela_flag(self.compile_spec, kind)) is not None
        }

    def partitioner(self, method: str | None = None) -> Any:
        """A ``method`` gets its own subfolder for intermediate files."""
        made = self._make(
            "Partitioner", hardware.for_method(self.compile_spec, method) if method else self.compile_spec
        )
        made.grouping = self.grouping
        return made

    def quantizer(self, given: Any = None, config: Any = None, activations: int = 8) -> Any:
        """``given``, once checked; a quantizer with ``config``; or our recipe for that many bits."""
        if activations not in (8, 16):
            raise UsageError(f"activations must be 8 or 16, not {activations!r:.80}")
        if not self.spec.support_integer():
            raise UsageError(f"quantizing needs a target with INT, not {self.name}")
        if activations == 16:
            if not self.has_16_bits:
                raise UsageError(f"16-bit activations need a target with +int16, not {self.name}")
            return sixteen_bit_quantizer(type(self._make("Quantizer", self.compile_spec)), self.compile_spec)
        if given is None:
            return self._make("Quantizer", self.compile_spec).set_global(config or tools.int8_configuration())
        kind: Any = type(given)
        is_stock = (
            issubclass(kind, tools.stock_class("TOSA", "Quantizer")) and corrected_class(kind) is not kind
        )
        if is_stock and not self.stock:
            raise UsageError(f"the stock quantizer bakes one size in; use arm_passes.{self.family}Quantizer")
        return given

    def _make(self, role: str, compile_spec: Any) -> Any:
        kind = tools.stock_class(self.family, role)
        made = (kind if self.stock else corrected_class(kind))(compile_spec)
        if self.stock and type(made) is not kind:
            raise UsageError(
                "--stock needs stock ExecuTorch, and this one has the wiring patch; revert it first"
            )
        return made

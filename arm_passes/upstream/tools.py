"""What verifying needs from ExecuTorch and torch beyond their public, stable parts."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from importlib import import_module, metadata
from typing import IO, Any

from torch import fx
from torch.export import ExportedProgram

from arm_passes.upstream.release import INSTALL_VELA

_ARM = "executorch.backends.arm"


def stock_class(family: str, role: str) -> type:
    """The stock ``CompileSpec``, ``Partitioner`` or ``Quantizer`` of ``TOSA``, ``EthosU`` or ``Vgf``."""
    if role == "Quantizer":
        return getattr(import_module(f"{_ARM}.quantizer"), family + role)
    module = "partitioner" if role == "Partitioner" else "compile_spec"
    name = "TosaCompileSpec" if (family, role) == ("TOSA", "CompileSpec") else family + role
    return getattr(import_module(f"{_ARM}.{family.lower()}.{module}"), name)


def install_command(extra: str) -> str:
    """What installs the tools of one of our extras, and leaves ExecuTorch's release as it is."""
    if extra == "ethos-u":
        return INSTALL_VELA
    return f"pip install 'executorch[{extra}]=={metadata.version('executorch').partition('+')[0]}'"


def int8_configuration(per_channel: bool = True) -> Any:
    return import_module(f"{_ARM}.quantizer").get_symmetric_quantization_config(is_per_channel=per_channel)


def int16_configuration() -> Any:
    return import_module(f"{_ARM}.quantizer.arm_quantizer").get_symmetric_a16w8_quantization_config()


def register_quantized_operators() -> None:
    """Loading a quantized program needs the operators, and ``to_executorch`` their out variants."""
    import_module(f"{_ARM}.quantizer")


def load_program(file: IO[bytes]) -> ExportedProgram:
    """``torch.export.load``, which logs the cause of a failure and raises an error without it."""
    from torch.export.pt2_archive._package import load_pt2

    programs = load_pt2(file).exported_programs
    if "model" not in programs and len(programs) != 1:
        raise ValueError(f"it holds {len(programs)} exported programs")
    return programs.get("model") or next(iter(programs.values()))


@contextlib.contextmanager
def scoped_pass_insertions() -> Iterator[Callable[[], bool]]:
    """Restores Arm's global table of inserted passes on exit. Yields a test for whether it has changed."""
    table = import_module(f"{_ARM}._passes.arm_pass_manager")._registered_pass_insertions

    def copy() -> dict[type, Any]:
        return {
            anchor: dataclasses.replace(
                each, before_passes=list(each.before_passes), after_passes=list(each.after_passes)
            )
            for anchor, each in table.items()
        }

    saved = copy()
    try:
        yield lambda: table != saved
    finally:
        table.clear()
        table.update(saved)


def rejection_reasons(partitioner: Any) -> dict[fx.Node, str]:
    """A dict that receives a stock ``partitioner``'s reason for each rejected node, once it has run."""
    reasons: dict[fx.Node, str] = {}
    tag_module = partitioner._tag_module

    def recording(module: Any, program: Any, reporter: Any, *rest: Any, **named: Any) -> Any:
        tags = tag_module(module, program, reporter, *rest, **named)
        reasons.update(reporter._rejected_nodes)
        return tags

    partitioner._tag_module = recording
    return reasons


def allow_any_operator(program: ExportedProgram) -> None:
    """Lets ``torch.export`` save a program from the middle of a pipeline."""
    program._verifiers = [_any_operator_verifier()]


@functools.cache
def _any_operator_verifier() -> type:
    """torch's verifier, but open to operators outside ATen. A saved program names it by its dialect."""
    from torch._export.verifier import Verifier

    class AnyOperatorVerifier(Verifier):
        dialect = "ARM_PASSES_MID_PIPELINE"

    return AnyOperatorVerifier

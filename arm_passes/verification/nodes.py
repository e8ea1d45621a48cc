"""Reading FX nodes: what they compute, and where in the user's code they come from."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import fx

from arm_passes.verification.errors import root_cause
from arm_passes.verification.report import Blame

__all__ = [
    "all_nodes",
    "blame_on",
    "is_dequantize",
    "is_quantize",
    "node_at",
    "operator_name",
    "source_line",
    "unwrapped",
]

_FRAME = re.compile(r'File "([^"]+)", line (\d+), in \S+\n?((?![ \t]*File ").*)')
_LIBRARY = re.compile(
    r"[/\\](torch|torchao|executorch|arm_passes[/\\](passes|lowering|verification))[/\\]|^<"
)


def all_nodes(module: fx.GraphModule) -> Iterator[fx.Node]:
    """The nodes of ``module`` and of its control-flow submodules."""
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            yield from each.graph.nodes


def unwrapped(target: Any) -> Any:
    """The torch operator inside an edge or backend operator; any other target as it is."""
    inner = getattr(target, "_op", None)
    return inner if isinstance(inner, torch._ops.OpOverload) else target


def operator_name(node: fx.Node) -> str:
    """As in ``aten.convolution.default`` or ``tosa.PAD.default``, for edge and ATen operators alike."""
    if node.op != "call_function":
        return node.op
    operator = unwrapped(node.target)
    return (
        str(operator) if hasattr(operator, "_schema") else getattr(node.target, "__name__", str(node.target))
    )


def is_quantize(node: fx.Node) -> bool:
    return operator_name(node).startswith("quantized_decomposed.quantize_")


def is_dequantize(node: fx.Node) -> bool:
    return operator_name(node).startswith("quantized_decomposed.dequantize_")


def _own_source(node: fx.Node) -> str | None:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    # A model made of torch's layers alone has no line of its own; the layer's is the nearest.
    own = [frame for frame in frames if not _LIBRARY.search(frame[0])]
    layers = [frame for frame in frames if re.search(r"torch[/\\]nn[/\\]", frame[0])]
    if not (own or layers):
        return None
    file, line, code = (own or layers)[-1]
    if not own:
        file = file[file.rindex("torch") :]
    with contextlib.suppress(ValueError):
        file = str(Path(file).relative_to(Path.cwd()))
    return f"{file}:{line}  {code.strip()}".rstrip()


def source_line(node: fx.Node) -> str | None:
    """The user's line that ``node`` came from. A node that a pass made borrows its neighbour's."""
    return next(filter(None, map(_own_source, (node, *node.users, *node.all_input_nodes))), None)


def node_at(error: BaseException) -> fx.Node | None:
    """The node that was being worked on when ``error`` was raised, going by the frames' variables."""
    frames = [frame.f_locals for frame, _ in traceback.walk_tb(root_cause(error).__traceback__)][::-1]
    for names in (("node", "n"), None):
        for variables in frames:
            for name, value in variables.items():
                if isinstance(value, fx.Node) and (names is None or name in names):
                    return value
    return None


def blame_on(pass_name: str, node: fx.Node | None, before: object = "", after: object = "") -> Blame:
    if node is None:
        return Blame(pass_name, graph_before=str(before), graph_after=str(after))
    return Blame(pass_name, node.name, operator_name(node), source_line(node), str(before), str(after))

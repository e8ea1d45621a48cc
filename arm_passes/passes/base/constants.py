"""The constants of a graph: a module's attributes before quantization, and a program's inputs after it."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from executorch.backends.transforms.utils import create_constant_placeholder
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, GraphModule, Node

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.known_values import add_attribute, state_of
from arm_passes.passes.base.nodes import dtype_of, first_input, is_float, is_tensor, operator_of
from arm_passes.upstream.arm import SPECIAL_DTYPE
from arm_passes.upstream.torch_private import real_tensors

LONGEST_TABLE = 2**20
_FILLS = ("constant_pad_nd", "full", "full_like", "masked_fill", "scalar_tensor")


def constant_data(program: ExportedProgram, node: Node, *, mutable_too: bool = False) -> Any:
    """The tensor behind a parameter, buffer or constant input; None for any other node.

    A buffer that the program updates counts only with ``mutable_too``, and gives its first value.
    """
    if node.op != "placeholder":
        return None
    signature = program.graph_signature
    spec = next((spec for spec in signature.input_specs if spec.arg.name == node.name), None)
    if spec is None or spec.target is None:
        return None
    if not mutable_too and spec.target in signature.buffers_to_mutate.values():
        return None
    return program.state_dict.get(spec.target, program.constants.get(spec.target))


def is_near_overflow(values: torch.Tensor) -> torch.Tensor:
    """Which elements are finite, and so large that an ordinary weight could make them infinite."""
    size = values.float().abs()
    return (size > torch.finfo(values.dtype).max / 16) & (size < math.inf)


def _is_softmax(node: Node) -> bool:
    """Whether ``node`` is a softmax, or the exponential within one."""
    name = operator_of(node).lower().lstrip("_")
    return name == "softmax" or (name == "exp" and operator_of(first_input(node)).lower() == "sub")


def reached_by(test: Callable[[torch.Tensor], torch.Tensor], program: Any, graph: Graph) -> set[Node]:
    """The floats that a constant or a fill can reach, if an element of it passes ``test``."""
    reached: set[Node] = set()
    for node in graph.nodes:
        if not is_float(node) and not isinstance(node.meta.get("val"), tuple | list):
            continue
        data, is_fill = constant_data(program, node), operator_of(node) in _FILLS
        with real_tensors():
            if is_fill and isinstance(node.args[-1], float):
                data = torch.tensor(node.args[-1], dtype=dtype_of(node))
            is_source = data is not None and data.is_floating_point() and bool(test(data).any())
        if is_source or not (reached.isdisjoint(node.all_input_nodes) or _is_softmax(node)):
            reached.add(node)
    return reached


def add_constant(
    program: ExportedProgram,
    name: str,
    compute: Callable[[], torch.Tensor],
    kind: InputKind = InputKind.BUFFER,
) -> Node:
    """A new constant input. ``compute`` runs on real tensors."""
    graph = program.graph
    # Given a name that is taken, ExecuTorch would hand back that other constant.
    taken = {node.name for node in graph.nodes} | set(program.state_dict)
    name = next(each for n in itertools.count() if (each := f"b_{name}_constant_{n}") not in taken)
    with real_tensors(), graph.inserting_before(next(iter(graph.nodes))):
        return create_constant_placeholder(program, graph, name, kind, compute().contiguous(), True)


def changed_weights(program: ExportedProgram, weight: Any, change: Callable[[Any], Any]) -> Node:
    """A new constant, which ``change`` makes of the values of ``weight``."""
    data = constant_data(program, weight)
    changed = add_constant(program, weight.name, lambda: change(data))
    changed.meta.update({key: weight.meta[key] for key in [SPECIAL_DTYPE] if key in weight.meta})
    return changed


class Store:
    """Reads, adds and drops constants. ``program`` is None before quantization."""

    def __init__(self, module: GraphModule, program: ExportedProgram | None) -> None:
        self._module, self._program = module, program
        self._state = set(state_of(module))

    @property
    def is_open(self) -> bool:
        """False for a branch of a program, which has no constants of its own."""
        return self._program is None or self._program.graph_module is self._module

    def data(self, node: Node) -> torch.Tensor | None:
        """The tensor behind a constant; None for any other node."""
        if node.target in self._state or not is_tensor(node):
            return None
        if node.op == "get_attr":
            return operator.attrgetter(str(node.target))(self._module)
        return constant_data(self._program, node) if self._program and self.is_open else None

    def is_input(self, node: Node) -> bool:
        """Whether the program's caller supplies ``node``."""
        if self._program is None:
            return node.op == "placeholder"
        return node.op == "placeholder" and node.name in self._program.graph_signature.user_inputs

    def add(self, build: Builder, value: torch.Tensor, name: str) -> Node:
        """A node for a new constant."""
        with real_tensors():
            value = value.detach().clone(memory_format=torch.contiguous_format)
        if self._program:
            return add_constant(self._program, name, lambda: value)
        return add_attribute(build, value, f"_{name}")

    def drop_if_unused(self, node: Node) -> None:
        """Removes a constant input that nothing reads, which would otherwise be saved with the program."""
        if self._program and not node.users and self.data(node) is not None:
            # The tensor stays in the program's tables, which exir shares with the caller's program.
            specs = self._program.graph_signature.input_specs
            specs[:] = [spec for spec in specs if spec.arg.name != node.name]
            node.graph.erase_node(node)

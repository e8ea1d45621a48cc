"""A result that depends on constants and sizes alone, such as ``cos(arange(n)[:, None] * frequencies)``
-> a constant; a slice of its value at the largest size; or one row of a table that has it at every size

torch computes the values, so they are exact, in int8 they are rounded once, and the operators that gave them
need no support from TOSA. A result whose table would be too large is computed at run time, in float.
"""

from typing import Any

from executorch.exir.pass_base import PassResult
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from arm_passes.passes.base.constants import Store
from arm_passes.passes.base.kinds import MOVES
from arm_passes.passes.base.nodes import is_float, is_tensor, operator_of
from arm_passes.passes.base.rewrite import GraphPass
from arm_passes.passes.constants.counted import from_positions, is_rounding, keep_in_float
from arm_passes.passes.constants.size_only import SizeOnly, tensors_read_by
from arm_passes.passes.constants.tabulate import Tables
from arm_passes.symbolic.canonical import is_size_node
from arm_passes.upstream.arm import DEQUANTIZE_OPS, QUANTIZE_OPS, TAG


def _is_on_the_cpu(node: Node) -> bool:
    return TAG not in node.meta and node.target not in (*DEQUANTIZE_OPS, *QUANTIZE_OPS)


def _reads_an_input(node: Node, program: ExportedProgram) -> bool:
    return any(each.name in program.graph_signature.user_inputs for each in tensors_read_by(node))


class _StoreResults(GraphPass):
    """Replaces the last of the wanted results whose tables fit."""

    is_optional, precedes_quantizing = True, False

    def wanted(self, nodes: list[Node], known: SizeOnly) -> set[Node]:
        raise NotImplementedError

    def call(self, graph_module: GraphModule) -> PassResult:
        self._root = graph_module
        return super().call(graph_module)

    def is_due(self, module: GraphModule) -> bool:
        if (program := self.exported_program) is None:
            return module is self._root
        left = (each for each in module.graph.nodes if operator_of(each) and _is_on_the_cpu(each))
        is_left = any(is_tensor(each) and not _reads_an_input(each, program) for each in left)
        return module is program.graph_module and is_left

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        tables = Tables(module, Store(module, self.exported_program), fake_mode)
        nodes = [each for each in module.graph.nodes if each in tables.known and each.op == "call_function"]
        wanted, released = self.wanted(nodes, tables.known), set[Node]()
        for node in reversed(nodes):
            # Left as it is, this would be quantized step by step. Arm folds what has no size in it.
            is_at_risk = self.precedes_quantizing and tables.known.sizes_of(node)
            is_returned = any(user.op == "output" for user in node.users)
            is_due = node in wanted and is_tensor(node) and node.users and (is_at_risk or not is_returned)
            if is_due and (stored := tables.replacement(node, self.precedes_quantizing)):
                node.replace_all_uses_with(stored)
                released.add(node)
            elif is_due and is_at_risk:
                keep_in_float(node, tables.known)
            if node in released and not node.users:
                released.update(node.all_input_nodes)
                module.graph.erase_node(node)
        for node in module.graph.find_nodes(op="placeholder"):
            if node in released:
                tables.store.drop_if_unused(node)
        return bool(released)


class StoreBeforeQuantizingPass(_StoreResults):
    """Stores the floats that a model computes from positions, so that they are quantized once."""

    precedes_quantizing = True

    def wanted(self, nodes: list[Node], known: SizeOnly) -> set[Node]:
        return from_positions(self._root, nodes, known)


def _on_the_cpu(nodes: list[Node]) -> set[Node]:
    """The operators that no delegate has taken, with the q that may follow each."""
    left = set(filter(_is_on_the_cpu, nodes))
    for node in reversed(nodes):
        # Another backend may look for a weight that is transposed or dequantized in front of its layer.
        readers = (each for each in node.users if TAG not in each.meta and not is_size_node(each))
        is_weight = is_float(node) and operator_of(node) in MOVES
        if is_weight and any(each not in left and each.target not in QUANTIZE_OPS for each in readers):
            left.discard(node)
    return left | {each for each in nodes if each.target in QUANTIZE_OPS and each.args[0] in left}


class StoreExactlyPass(_StoreResults):
    """Stores the constants that would be computed on the CPU, and the integers that are rounded there."""

    def wanted(self, nodes: list[Node], known: SizeOnly) -> set[Node]:
        return {each for each in _on_the_cpu(nodes) if not known.sizes_of(each) or is_rounding(each)}


class StoreLeftoversPass(_StoreResults):
    """Stores whatever would still be computed on the CPU."""

    def wanted(self, nodes: list[Node], known: SizeOnly) -> set[Node]:
        return {
            each for each in _on_the_cpu(nodes) if operator_of(each) not in MOVES or not known.sizes_of(each)
        }

"""Finds the floats that a model computes from positions and sizes, which quantizing each step would ruin."""

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.constants import Store
from arm_passes.passes.base.kinds import ARITHMETIC, CASTS, FILLS, MOVES
from arm_passes.passes.base.nodes import dtype_of, is_float, is_tensor, operands, operator_of
from arm_passes.passes.constants.size_only import SizeOnly, tensors_read_by
from arm_passes.symbolic.canonical import is_size_node
from arm_passes.upstream.arm import QUANTIZE_OPS
from arm_passes.upstream.torch_private import real_tensors

# A key of ``node.meta``: the quantizer leaves this operator alone.
STAYS_IN_FLOAT = "arm_passes_stays_in_float"
# A table of what these give would be no smaller than their operand, and no more exact.
_UNIFORM = MOVES | {*FILLS, "ones", "ones_like", "zeros", "zeros_like"}
# These give each position a value of its own.
_COUNTING = {"arange", "cumsum", "linspace"}


def is_rounding(node: Node) -> bool:
    """Whether floats become integers or booleans here, so that their last bit matters."""
    reads_floats = any(map(is_float, tensors_read_by(node)))
    return reads_floats and not is_float(node) and node.target not in QUANTIZE_OPS


def _is_no_mask(data: torch.Tensor | None) -> bool:
    """Whether ``data`` has floats of more than two values."""
    if data is None or not data.is_floating_point() or not data.numel():
        return False
    with real_tensors():
        return bool(((data > data.min()) & (data < data.max())).any())


def _counts(node: Node, store: Store) -> bool:
    """Whether ``node`` brings in positions, a size as a number, or a constant that may hold positions."""
    name = operator_of(node)
    if name in FILLS:
        return isinstance(operands(node)[FILLS[name]], Node)
    if name in _COUNTING or (name in ARITHMETIC and any(map(is_size_node, node.all_input_nodes))):
        return True
    return any(_is_no_mask(store.data(each)) for each in tensors_read_by(node))


def from_positions(module: GraphModule, nodes: list[Node], known: SizeOnly) -> set[Node]:
    """Those of ``nodes``, which depend on constants and sizes alone, that must not be computed in 8 bits."""
    parameters = {name for name, _ in module.named_parameters(remove_duplicate=False)}
    learned = {each for each in module.graph.find_nodes(op="get_attr") if each.target in parameters}
    made, counted, found, store = set[Node](), set[Node](), set[Node](), Store(module, None)
    for node in nodes:
        read = tensors_read_by(node)
        if learned.intersection(read):
            learned.add(node)
            continue
        if not read or made.intersection(read):
            made.add(node)  # Arm's own folding takes what comes from weights alone.
        is_counted = bool(counted.intersection(read)) or _counts(node, store)
        if is_counted and not (is_tensor(node) and dtype_of(node) == torch.bool):
            counted.add(node)
        is_due = is_counted if known.sizes_of(node) else node in made
        if is_due and (is_float(node) or is_rounding(node)) and operator_of(node) not in _UNIFORM:
            found.add(node)
    return found


def keep_in_float(node: Node, known: SizeOnly) -> None:
    """Marks the steps to ``node``, unless all it does is to convert or scale one operand."""
    varying = [each for each in node.all_input_nodes if is_size_node(each) or known.sizes_of(each)]
    if is_float(node) and operator_of(node) in {*CASTS, "mul", "neg"} and len(varying) == 1:
        return
    for step in known.cone(node):
        if step.op == "call_function" and any(map(is_float, (step, *tensors_read_by(step)))):
            step.meta[STAYS_IN_FLOAT] = True

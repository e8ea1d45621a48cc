"""Finds the floats that a model computes from positions and sizes, which quantizing each step would ruin."""

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.constants import Store
from arm_passes.passes.base.kinds import ARITHMETIC, CASTS, FILLS, JOINS, MOVES, PADS, PICKS, SPLITS
from arm_passes.passes.base.nodes import dtype_of, is_float, is_tensor, operands, operator_of
from arm_passes.passes.constants.size_only import SizeOnly, tensors_read_by
from arm_passes.symbolic.canonical import is_size_node
from arm_passes.upstream.arm import QUANTIZE_OPS
from arm_passes.upstream.torch_private import real_tensors

# A key of ``node.meta``: the quantizer leaves this operator alone.
STAYS_IN_FLOAT = "arm_passes_stays_in_float"
# A table of what these give would be no smaller than their operand, and no more exact.
_UNIFORM = MOVES | {*FILLS, "ones", "ones_like", "zeros", "zeros_like"}
# These only choose among the elements of their operands.
_REARRANGING = JOINS | PADS | PICKS | SPLITS | {"copy", "embedding", "masked_fill", "tril", "triu", "where"}
_REARRANGING |= {"index_put", "meshgrid", "select_scatter", "slice_scatter"}
# These give each position a value of its own.
_COUNTING = {"arange", "cumsum", "linspace"}


def is_rounding(node: Node) -> bool:
    """Whether floats become integers or booleans here, so that their last bit matters."""
    reads_floats = any(map(is_float, tensors_read_by(node)))
    return reads_floats and not is_float(node) and node.target not in QUANTIZE_OPS


def _is_no_mask(data: torch.Tensor | None) -> bool:
    """Whether ``data`` has floats of more than two values, which may be positions."""
    if data is None or not data.is_floating_point() or not data.numel():
        return False
    with real_tensors():
        return bool(((data > data.min()) & (data < data.max())).any())


def _counts(node: Node) -> bool:
    """Whether ``node`` brings in positions, or a size as a number."""
    if (name := operator_of(node)) in FILLS:
        return isinstance(operands(node)[FILLS[name]], Node)
    return name in _COUNTING or (name in ARITHMETIC and any(map(is_size_node, node.all_input_nodes)))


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
        is_counted = _counts(node) or any(each in counted or _is_no_mask(store.data(each)) for each in read)
        if is_counted and not (is_tensor(node) and dtype_of(node) == torch.bool):
            counted.add(node)
        is_due = is_counted if known.sizes_of(node) else node in made
        if is_due and (is_float(node) or is_rounding(node)) and operator_of(node) not in _UNIFORM:
            found.add(node)
    return found


def _grows(node: Node, known: SizeOnly) -> bool:
    """Whether ``node`` may be far larger at the largest size, which sets its scale, than at a small one."""
    growing = set[Node]()
    for step in known.cone(node):
        is_bounded = operator_of(step) in ("cos", "sin") or (is_tensor(step) and dtype_of(step) == torch.bool)
        if not is_bounded and (_counts(step) or growing.intersection(step.all_input_nodes)):
            growing.add(step)
    return node in growing


def _bears_rounded_operands(node: Node, known: SizeOnly) -> bool:
    name = operator_of(node) or operator_of(node.all_input_nodes[0])  # A ``getitem`` has none.
    varying = [each for each in node.all_input_nodes if is_size_node(each) or known.sizes_of(each)]
    if name in _REARRANGING or (name in {*CASTS, "mul", "neg"} and len(varying) == 1):
        return is_float(node)
    return name in ("add", "mul", "sub") and not _grows(node, known)


def keep_in_float(node: Node, known: SizeOnly) -> None:
    """Marks the steps to ``node``, unless it is about as exact in 8 bits as its table would have been."""
    for step in () if _bears_rounded_operands(node, known) else known.cone(node):
        if step.op == "call_function" and any(map(is_float, (step, *tensors_read_by(step)))):
            step.meta[STAYS_IN_FLOAT] = True

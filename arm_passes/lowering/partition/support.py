"""Whether an operator can be lowered: what holds for all of TOSA, and then each pass's own answer."""

import operator

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from arm_passes.lowering.partition.reasons import why_int64
from arm_passes.passes.base.kinds import DIVISIONS, FILLS
from arm_passes.passes.base.nodes import dtype_of, operands, operator_of
from arm_passes.passes.base.rewrite import Answer, Declined, Rewrite
from arm_passes.passes.base.size_tensors import TENSOR_FORMS
from arm_passes.passes.pipeline import Stage, When, rows_of
from arm_passes.symbolic.canonical import is_dynamic, touches_dynamic
from arm_passes.symbolic.ranges import bounds
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.arm import edge
from arm_passes.upstream.torch_private import HigherOrderOperator, pytree

_SIZE_PARAMETERS = {"end", "index", "output_size", "pad", "repeats", "shifts", "size", "start"}
_SIZE_PARAMETERS |= {"split_size", "split_sizes", "N", "C", "HxW"}  # The last three are group norm's.


def _is_int64_range(node: Node) -> bool:
    """A dynamic int64 ``arange``. Arm's checks accept it, since they take it for a constant."""
    return node.target == edge.arange.start_step and dtype_of(node) == torch.int64 and touches_dynamic(node)


def _check_tensors(node: Node) -> None:
    results = node.users if isinstance(node.meta.get("val"), list | tuple) else [node]
    read = (each for each in node.all_input_nodes if node.target is not operator.getitem)
    values = pytree.tree_leaves([each.meta.get("val") for each in (*results, *read)])
    if any(free_unbacked_symbols(value) for value in values if isinstance(value, (torch.Tensor, *SYMBOLIC))):
        raise Declined("a size depends on the data, and TOSA resolves sizes from the input shapes alone")
    sizes = [size for value in values if isinstance(value, torch.Tensor) for size in value.shape]
    if operator_of(node) == "cat" and not is_dynamic(values):  # Stock leaves its empty operands out.
        sizes = list(node.meta["val"].shape)
    if any(bounds(size)[0] < 1 for size in sizes):
        raise Declined("a tensor is empty at some size in the declared range, and TOSA has no empty tensors")
    if any(_is_int64_range(each) for each in node.all_input_nodes):
        raise Declined(why_int64(node))
    if isinstance(node.target, HigherOrderOperator) and is_dynamic(values):
        raise Declined(
            "sizes cannot enter TOSA's control flow; the operators inside it are delegated on their own"
        )


def _check_attributes(node: Node) -> None:
    if not operator_of(node) or node.target == edge.arange.start_step:
        return
    is_division = operator_of(node) in DIVISIONS and getattr(node.meta["val"], "dtype", None) == torch.int32
    handled = FILLS.get(operator_of(node), "other" if node.target in TENSOR_FORMS or is_division else None)
    for name, value in operands(node).items():
        if name != handled and is_dynamic(value) and name not in _SIZE_PARAMETERS:
            raise Declined(f"its `{name}` depends on a size, and TOSA needs a constant there")


def backend_rewrites(program: ExportedProgram, facts: When) -> list[Rewrite]:
    """The passes that the partitioner asks."""
    classes = dict.fromkeys(row.ours for row in rows_of(Stage.BACKEND, facts | When.DYNAMIC))
    rewrites = [each() for each in classes if each and issubclass(each, Rewrite)]
    for each in rewrites:
        each.exported_program = program
    return rewrites


def is_supported_by_us(node: Node, rewrites: list[Rewrite]) -> bool:
    """Whether one of our passes lowers ``node``, so that Arm's support checks have no say.

    Raises ``Declined`` if ``node`` is known not to lower. Any other failure is found by the dry run.
    """
    _check_tensors(node)
    _check_attributes(node)
    node = node.all_input_nodes[0] if node.target is operator.getitem else node
    return any([Answer.SUPPORT in each.ask(node) for each in rewrites])  # noqa: C419 (any of them may decline)

"""Keeps the scale of a joined output from spreading back into the tensor that one of its parts is cut from.

A ``cat`` has one scale for all its operands, and a slice has that of its source. So in a detector's
``cat([boxes(y[:, :4]), y[:, 4:]])``, all of ``y`` would be rounded to the boxes' coarse steps before they are
computed from it.
"""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e.quantizer import QuantizationAnnotation, SharedQuantizationSpec
from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY

from arm_passes.passes.base.kinds import JOINS, MOVES, SPLITS
from arm_passes.passes.base.nodes import first_input, operator_of
from arm_passes.symbolic.canonical import is_size_node
from arm_passes.upstream.tracing.fake_results import fresh_like


def _is_move(node: Node) -> bool:
    return operator_of(node) in MOVES | SPLITS or node.target is operator.getitem


def _only_moves_to_the_output(node: Node) -> bool:
    """Whether nothing is computed by ``node`` or from its result."""
    is_moving = _is_move(node) or operator_of(node) in JOINS
    readers = (user for user in node.users if not is_size_node(user))
    return node.op == "output" or (is_moving and all(map(_only_moves_to_the_output, readers)))


def _is_cut_from_a_busy_tensor(operand: Node) -> bool:
    """Whether ``operand`` is a view of a tensor from which something else is computed."""
    while _is_move(operand):
        operand = first_input(operand)
        if not all(is_size_node(user) or _only_moves_to_the_output(user) for user in operand.users):
            return True
    return False


def _resolved(spec: Any) -> Any:
    """The specification that a shared one leads to."""
    while isinstance(spec, SharedQuantizationSpec):
        if isinstance(place := spec.edge_or_node, Node):
            spec = place.meta[Q_ANNOTATION_KEY].output_qspec
        else:
            spec = place[1].meta[Q_ANNOTATION_KEY].input_qspec_map[place[0]]
    return spec


def _share_from(node: Node, shared: SharedQuantizationSpec) -> None:
    """Gives ``node``, and all that follows it on the way to the output, one scale."""
    if node.op == "output" or not (annotation := node.meta.get(Q_ANNOTATION_KEY)):
        return
    annotation.input_qspec_map = {key: each and shared for key, each in annotation.input_qspec_map.items()}
    annotation.output_qspec = annotation.output_qspec and shared
    for user in node.users:
        _share_from(user, shared)


def _read_through_a_clone(join: Node, operand: Node) -> None:
    """torchao ties the scales of all annotated readers of a node, whatever the join's annotation says."""
    with join.graph.inserting_before(join):
        clone = join.graph.call_function(torch.ops.aten.clone.default, (operand,))
    value = fresh_like(operand.meta["val"])
    clone.meta = {**operand.meta, "val": value, Q_ANNOTATION_KEY: QuantizationAnnotation(_annotated=True)}
    join.replace_input_with(operand, clone)
    specs = join.meta[Q_ANNOTATION_KEY].input_qspec_map
    specs[clone] = specs.pop(operand)


def separate_output_joins(model: GraphModule) -> None:
    """Gives such a join a scale of its own, to which its operands are rescaled. For an annotated graph."""
    joins = (
        node for node in model.graph.nodes if operator_of(node) in JOINS and Q_ANNOTATION_KEY in node.meta
    )
    for join in filter(_only_moves_to_the_output, joins):
        annotation = join.meta[Q_ANNOTATION_KEY]
        spec = _resolved(annotation.output_qspec)
        if spec and annotation.input_qspec_map and any(map(_is_cut_from_a_busy_tensor, join.all_input_nodes)):
            for operand in [each for each, quantized in annotation.input_qspec_map.items() if quantized]:
                if any(user is not join and not is_size_node(user) for user in operand.users):
                    _read_through_a_clone(join, operand)
            first = next(iter(annotation.input_qspec_map))
            _share_from(join, SharedQuantizationSpec((first, join)))
            annotation.input_qspec_map[first], annotation.allow_implicit_sharing = spec, False

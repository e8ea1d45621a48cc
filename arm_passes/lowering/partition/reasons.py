"""Says what to change in the model, where Arm's support checks name only the rule that an operator broke."""

import re

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from arm_passes.passes.base.kinds import CASTS
from arm_passes.passes.base.nodes import dtype_of, is_tensor, operator_of, shape_of
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.ranges import bounds
from arm_passes.upstream.arm import DEQUANTIZE_OPS, FLOAT_OPERATORS


def _is_int64(node: Node) -> bool:
    return is_tensor(node) and dtype_of(node) == torch.int64


def why_int64(node: Node) -> str:
    """Why an operator that reads or gives int64 was not narrowed to int32."""
    tensors = list(filter(_is_int64, (node, *node.all_input_nodes)))
    if any(bounds(size)[1] >= LARGEST_SIZE for each in tensors for size in shape_of(each)):
        return "it computes in int64, which TOSA lacks; declare a maximum for its sizes, so that int32 may do"
    if _is_int64(node) and any(user.op == "output" for user in node.users):
        return "it gives an int64 result, which TOSA lacks; return it as int32, with .int()"
    return (
        "it computes in int64, which TOSA lacks, and either its values may not fit int32 or an operator that "
        "reads them needs int64; if they do fit, compute them in int32"
    )


def with_remedy(reason: str, node: Node, program: ExportedProgram) -> str:
    """``reason``, or in its place one that says what to change."""
    read = node.all_input_nodes
    if re.search("Non-constant .*int64|hand its int64 result", reason):
        if operator_of(node) in CASTS and read[0].name in program.graph_signature.user_inputs:
            return "it casts an int64 input, which TOSA lacks; to avoid it, export with that input in int32"
        return why_int64(node)
    is_unlisted = reason.startswith("Not included in BaseTOSASupportList")
    if is_unlisted and node.target not in FLOAT_OPERATORS:
        return "Arm's backend has no lowering for it; use other operators, or move it out of the model"
    if is_unlisted or re.match(
        "Node was not marked as quantized|One or more (in|out)puts were not quantized", reason
    ):
        if not any(each.target in DEQUANTIZE_OPS for each in node.graph.nodes):
            return "it is in float, which the target lacks; quantize the model, or add FP to the target"
        return (
            "it was not quantized, and the target has integers only: the quantizer excludes it or does not "
            "know it, it may hold an infinity, or it computes from positions over a range that is too large "
            "for a table; include it, write it with other operators, declare smaller maxima, or add FP"
        )
    return reason

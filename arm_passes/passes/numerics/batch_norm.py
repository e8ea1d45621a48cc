"""``batch_norm(x)`` in float, where stock would fuse it wrongly or not at all
-> ``x * scale + shift``, with one scale and one shift for each channel

Stock names a fused weight after the original, so two uses of one weight both get the first result. It also
ignores a weight or bias that is not a ``Parameter``, and before 1.6 it mixes up the channels of a transposed
convolution. It crashes on a norm of a norm. Its scaled weights can overflow with a fill such as
``finfo.min``, and the sum is then NaN. A batch norm with none of these is left to it.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.constants import constant_data, is_near_overflow, reached_by
from arm_passes.passes.base.formula import Term
from arm_passes.passes.base.nodes import dtype_of, first_input, is_quantized, operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.upstream.arm import BATCH_NORM, edge


def _is_normed(x: Node) -> bool:
    return any(each.target == BATCH_NORM for each in x.all_input_nodes)


class DecomposeBatchNormPass(Rewrite):
    """Runs just before stock's fusion. Later passes compute the scale and shift, if they are constant."""

    targets = (BATCH_NORM,)

    _may_overflow: Collection[Node] = ()

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        self._may_overflow = reached_by(is_near_overflow, self.exported_program, module.graph)
        return super().edit(module, fake_mode)

    def decide(self, node: Node) -> Answer:
        if node.meta.get("input_qparams") or is_quantized(node) or self._is_safe_to_fuse(node):
            return LEAVE
        if any(item.args[1] != 0 and item.users for item in node.users):
            raise Declined("its saved statistics are used")
        return REWRITE

    def _is_safe_to_fuse(self, node: Node) -> bool:
        program, named, x = self.exported_program, operands(node), first_input(node)
        parameters: list[Any] = [named["weight"], named["bias"]]
        if x.target == edge.convolution.default:
            conv = operands(x)
            weights = [each for each in (conv["weight"], conv["bias"]) if each]
            if conv["transposed"] or x in self._may_overflow or any(len(each.users) > 1 for each in weights):
                return False
            parameters += weights
        elif len(shape_of(x)) not in (3, 4) or not named["weight"] or _is_normed(x):
            return False
        signature, statistics = program.graph_signature, (named["running_mean"], named["running_var"])
        return all(each.name in signature.inputs_to_parameters for each in parameters if each) and all(
            each.name in signature.inputs_to_buffers and constant_data(program, each) is not None
            for each in statistics
        )

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, named = first_input(node), operands(node)

        def per_channel(name: str) -> Term:
            shape = [size if axis == 1 else 1 for axis, size in enumerate(shape_of(x))]
            return Term(build, build.view(build.cast(named[name], torch.float32), shape))

        scale = (per_channel("running_var") + named["eps"]).call("rsqrt")
        if named["weight"]:
            scale = scale * per_channel("weight")
        shift = -(per_channel("running_mean") * scale)
        if named["bias"]:
            shift = shift + per_channel("bias")
        result = build.cast((Term(build, build.cast(x, torch.float32)) * scale + shift).node, dtype_of(x))
        for item in node.users:
            item.replace_all_uses_with(result)
        return node

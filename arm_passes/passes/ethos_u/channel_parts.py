"""Splits a convolution and its ``RESCALE`` into one for each group of output channels."""

from typing import ClassVar

from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.base.constants import add_constant, constant_data
from arm_passes.passes.base.nodes import first_input
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.ethos_u.vela_graph import (
    CONVOLUTIONS,
    is_depthwise,
    kind_of,
    listed,
    parts_of,
    readers_of,
    reshaped,
    sizes_of,
    sliced,
    source_of,
)
from arm_passes.upstream.arm import SPECIAL_DTYPE, tosa
from arm_passes.upstream.exir import drop_unused_constants


class SplitByChannels(Rewrite):
    """For static graphs, once their operators are TOSA's."""

    targets = (tosa.RESCALE.default,)
    depth: ClassVar[int] = 16  # The shallowest block that an NPU computes.

    def is_split(self, conv: Node) -> bool:
        """Whether to split this convolution, which has constant weights and more channels than ``depth``."""
        raise NotImplementedError

    def call(self, graph_module: GraphModule) -> PassResult:
        result = super().call(graph_module)
        if result.modified:
            drop_unused_constants(self.exported_program)
        return result

    def decide(self, node: Node) -> Answer:
        conv = source_of(first_input(node))
        if kind_of(conv) not in (*CONVOLUTIONS, "CONV3D") or readers_of(conv) != [node]:
            return LEAVE
        if sizes_of(first_input(conv) if is_depthwise(conv) else conv)[-1] <= self.depth:
            return LEAVE
        parameters = conv.all_input_nodes[1:3]
        is_constant = all(constant_data(self.exported_program, each) is not None for each in parameters)
        return REWRITE if is_constant and self.is_split(conv) else LEAVE

    def _part(self, constant: Node, axis: int, channels: range) -> Node:
        data = constant_data(self.exported_program, constant)
        part = add_constant(
            self.exported_program,
            constant.name,
            lambda: data.narrow(axis, channels.start, len(channels)) if data.shape[axis] > 1 else data,
        )
        part.meta.update({key: constant.meta[key] for key in [SPECIAL_DTYPE] if key in constant.meta})
        return part

    def rewrite(self, node: Node, build: Builder) -> Node:
        conv, parts, scales = source_of(first_input(node)), [], listed(node.args[2])
        (x, weight, bias), depth = conv.all_input_nodes[:3], sizes_of(conv)[-1]
        multiplier = depth // sizes_of(x)[-1] if is_depthwise(conv) else 1  # Vela splits by that itself.
        axis = 2 if is_depthwise(conv) else 3 if kind_of(conv) == "DEPTHWISE_CONV2D" else 0
        for taken in parts_of(depth // multiplier, self.depth):
            channels = range(taken.start * multiplier, taken.stop * multiplier)
            constants = self._part(weight, axis, taken), self._part(bias, 0, channels)
            operand = sliced(build, x, 3, taken) if is_depthwise(conv) else x
            part = build(conv.target, operand, *constants, *conv.args[3:])
            part.meta = {**conv.meta, "val": part.meta["val"]}
            own = scales[channels.start : channels.stop] if len(scales) > 1 else scales
            parts.append(
                build.inheriting(node.target, part, node.args[1], own, *node.args[3:], **node.kwargs)
            )
        return reshaped(
            build, build(tosa.CONCAT.default, parts, axis=len(sizes_of(conv)) - 1), sizes_of(node)
        )

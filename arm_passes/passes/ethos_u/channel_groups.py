"""A ``CONV2D`` or ``DEPTHWISE_CONV2D`` with its ``RESCALE``
-> one of each for every 16 output channels, joined by ``CONCAT``

Vela encodes weights for the depth of the output block, which it picks anew at each input size. No block is
shallower than 16, so these weights come out the same in every bucket.
"""

from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.base.constants import add_constant, constant_data
from arm_passes.passes.base.nodes import first_input, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.upstream.arm import SPECIAL_DTYPE, TosaSpecialDtype, tosa
from arm_passes.upstream.exir import drop_unused_constants

_DEPTH = 16


class SplitOutputChannelsPass(Rewrite):
    """Splits a static convolution by output channels, so that buckets can share its weights."""

    targets = (tosa.RESCALE.default,)

    def call(self, graph_module: GraphModule) -> PassResult:
        result = super().call(graph_module)
        drop_unused_constants(self.exported_program)
        return result

    def decide(self, node: Node) -> Answer:
        conv = first_input(node)
        if conv.target not in (tosa.CONV2D.default, tosa.DEPTHWISE_CONV2D.default) or len(conv.users) > 1:
            return LEAVE
        (x, *parameters), depth = conv.all_input_nodes[:3], shape_of(conv)[-1]
        is_constant = all(constant_data(self.exported_program, each) is not None for each in parameters)
        is_divisible = conv.target == tosa.CONV2D.default or shape_of(x)[-1] == depth
        return REWRITE if depth > _DEPTH and is_constant and is_divisible else LEAVE

    def _part(self, constant: Node, axis: int, channels: range) -> Node:
        data = constant_data(self.exported_program, constant)
        part = add_constant(
            self.exported_program,
            constant.name,
            lambda: data.narrow(axis, channels.start, len(channels)) if data.shape[axis] > 1 else data,
        )
        part.meta.update({key: constant.meta[key] for key in [SPECIAL_DTYPE] if key in constant.meta})
        return part

    def _sliced(self, build: Builder, x: Node, channels: range) -> Node:
        bounds = [0, 0, 0, channels.start], [*shape_of(x)[:3], len(channels)]
        shapes = [build(tosa.CONST_SHAPE.default, each) for each in bounds]
        for each in shapes:
            each.meta[SPECIAL_DTYPE] = TosaSpecialDtype.SHAPE
        return build(tosa.SLICE.default, x, *shapes)

    def rewrite(self, node: Node, build: Builder) -> Node:
        conv, is_depthwise = first_input(node), first_input(node).target == tosa.DEPTHWISE_CONV2D.default
        (x, weight, bias), depth = conv.all_input_nodes[:3], int(shape_of(conv)[-1])
        parts, scales = [], list(node.args[2])  # type: ignore[arg-type]
        for channels in (range(at, min(at + _DEPTH, depth)) for at in range(0, depth, _DEPTH)):
            constants = self._part(weight, 2 if is_depthwise else 0, channels), self._part(bias, 0, channels)
            part = build(
                conv.target,
                self._sliced(build, x, channels) if is_depthwise else x,
                *constants,
                *conv.args[3:],
            )
            part.meta = {**conv.meta, "val": part.meta["val"]}
            own = scales[channels.start : channels.stop] if len(scales) > 1 else scales
            parts.append(
                build.inheriting(node.target, part, node.args[1], own, *node.args[3:], **node.kwargs)
            )
        return build(tosa.CONCAT.default, parts, axis=3)

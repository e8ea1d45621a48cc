"""A ``CONV2D`` with its ``RESCALE``
-> one of each for every 16 output channels, joined by ``CONCAT``

Vela encodes weights for the depth of the output block, which it picks anew at each input size. No block is
shallower than 16, so these weights come out the same in every bucket.
"""

from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.constants import add_constant, constant_data
from arm_passes.passes.rewrite import Builder, Rewrite, shape_of
from arm_passes.upstream.arm import SPECIAL_DTYPE, tosa
from arm_passes.upstream.exir import drop_unused_constants

_DEPTH = 16


class SplitOutputChannelsPass(Rewrite):
    """Runs last, on static graphs."""

    targets = (tosa.RESCALE.default,)

    def call(self, graph_module: GraphModule) -> PassResult:
        result = super().call(graph_module)
        drop_unused_constants(self.exported_program)
        return result

    def _part(self, constant: Node, channels: slice) -> Node:
        data = constant_data(self.exported_program, constant)
        part = add_constant(
            self.exported_program, constant.name, lambda: data[channels] if len(data) > 1 else data
        )
        part.meta.update({key: constant.meta[key] for key in [SPECIAL_DTYPE] if key in constant.meta})
        return part

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        conv = node.all_input_nodes[0]
        if conv.target != tosa.CONV2D.default or len(conv.users) > 1 or shape_of(conv)[-1] <= _DEPTH:
            return None
        x, weight, bias = conv.all_input_nodes[:3]
        if any(constant_data(self.exported_program, each) is None for each in (weight, bias)):
            return None
        parts, scales = [], list(node.args[2])  # type: ignore[arg-type]
        for channels in (slice(at, at + _DEPTH) for at in range(0, int(shape_of(conv)[-1]), _DEPTH)):
            part = build(
                conv.target, x, self._part(weight, channels), self._part(bias, channels), *conv.args[3:]
            )
            part.meta = {**conv.meta, "val": part.meta["val"]}
            for side in ("input_qparams", "output_qparams"):
                part.meta[side] = dict(conv.meta.get(side, {}))
            own = scales[channels] if len(scales) > 1 else scales
            parts.append(
                build.inheriting(node.target, part, node.args[1], own, *node.args[3:], **node.kwargs)
            )
        return build(tosa.CONCAT.default, parts, axis=3)

"""Before quantization: a transposed convolution that is grouped, or one-dimensional
-> one two-dimensional transposed convolution for each group, joined by ``cat``

Stock gives a grouped one a scale for each input channel, where TOSA needs one for each output channel. The
two agree only for a depthwise convolution. Stock also does not quantize a one-dimensional one.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import aten, is_quantized, operands, shape_of
from arm_passes.passes.base.quantized import is_computable
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, TAKE, Answer, Builder, Respelling, Rewrite
from arm_passes.passes.base.slices import padded, without_row
from arm_passes.upstream.arm import edge


class SplitTransposedConvPass(Respelling):
    """Leaves only transposed convolutions that Arm's quantizer gets right."""

    targets = (aten.conv_transpose1d.default, aten.conv_transpose2d.input)

    def decide(self, node: Node) -> Answer:
        named = operands(node)
        is_plain = named["groups"] == 1 or shape_of(named["weight"])[:2] == [named["groups"], 1]
        return LEAVE if is_plain and node.target == aten.conv_transpose2d.input else REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, weight, bias, stride, padding, extra, groups, dilation = operands(node).values()
        inputs, outputs = shape_of(weight)[0] // groups, shape_of(weight)[1]
        parts = 1 if (inputs, outputs) == (1, 1) else groups
        if node.target == aten.conv_transpose1d.default:
            x, weight = (build(aten.unsqueeze.default, each, -2) for each in (x, weight))
            stride, padding, extra, dilation = (
                [first, *given]
                for first, given in zip((1, 0, 0, 1), (stride, padding, extra, dilation), strict=True)
            )

        def part(tensor: Node | None, axis: int, index: int, width: int) -> Node | None:
            is_whole = parts == 1 or tensor is None
            return tensor if is_whole else build.slice(tensor, axis, index * width, (index + 1) * width)  # type: ignore[arg-type]

        results = [
            build(
                aten.conv_transpose2d.input,
                *(part(x, -3, index, inputs), part(weight, 0, index, inputs), part(bias, 0, index, outputs)),  # type: ignore[arg-type]
                *(stride, padding, extra, groups // parts, dilation),
            )
            for index in range(parts)
        ]
        joined = build(aten.cat.default, results, -3) if parts > 1 else results[0]
        return without_row(build, joined) if node.target == aten.conv_transpose1d.default else joined


class TransposedConvAsTwoDimensionalPass(Rewrite):
    """Gives a one-dimensional float transposed convolution a height of 1."""

    targets = (edge.convolution.default,)

    def decide(self, node: Node) -> Answer:
        named = operands(node)
        if (
            not named["transposed"]
            or len(shape_of(node)) != 3
            or named["dilation"] != [1]
            or is_quantized(node)
        ):
            return LEAVE
        return TAKE if named["padding"][0] < shape_of(named["weight"])[-1] and is_computable(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, weight, bias, stride, padding, _, _, extra, groups = operands(node).values()
        x, weight = (build.view(each, [*shape_of(each)[:2], 1, shape_of(each)[2]]) for each in (x, weight))
        window = [1, *stride], [0, *padding], [1, 1], True, [0, *extra]
        return build.view(build(node.target, x, weight, bias, *window, groups), shape_of(node))


class UndilateTransposedConvPass(Respelling):
    """Spreads the kernel of a dilated transposed convolution out with zeros, since TOSA's has no dilation."""

    targets = (aten.conv_transpose1d.default, aten.conv_transpose2d.input)

    def decide(self, node: Node) -> Answer:
        return REWRITE if max(operands(node)["dilation"], default=1) > 1 else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, weight, bias, stride, padding, extra, groups, dilation = operands(node).values()
        rank = len(shape_of(weight)) - 2
        dilation, extra, stride = (list(each) * (rank // len(each)) for each in (dilation, extra, stride))
        for index, gap in enumerate(dilation):
            axis, shape = index + 2, shape_of(weight)
            taps = padded(build, build(aten.unsqueeze.default, weight, axis + 1), axis + 1, 0, gap - 1)
            spread = build.view(taps, [*shape[:axis], shape[axis] * gap, *shape[axis + 1 :]])
            # Without a dilation, torch takes only an output padding below the stride. More zeros do the same.
            zeros = extra[index] if extra[index] >= stride[index] else 0
            weight = build.slice(spread, axis, 0, (shape[axis] - 1) * gap + 1 + zeros)
            extra[index] -= zeros
        return build(node.target, x, weight, bias, stride, padding, extra, groups, [1] * rank)

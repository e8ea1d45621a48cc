"""``REDUCE_SUM`` along an axis of more than 65,536
-> a sum of each 65,536 elements, and the ``ADD`` of those

Vela 5.2.0 splits such a sum too, but stores the parts in the type of the input, which may have 8 bits.
"""

import functools
from typing import Any

from torch.fx import GraphModule, Node

from arm_passes.passes.base.nodes import first_input
from arm_passes.passes.base.rewrite import Builder, GraphPass
from arm_passes.passes.ethos_u.vela_graph import LONGEST_AXIS, axis_of, kind_of, parts_of, sizes_of, sliced
from arm_passes.upstream.arm import tosa


def _is_long_sum(node: Node) -> bool:
    return kind_of(node) == "REDUCE_SUM" and sizes_of(first_input(node))[axis_of(node)] > LONGEST_AXIS


def _in_parts(node: Node, build: Builder) -> Node:
    x, axis, sums = first_input(node), axis_of(node), []
    is_widened = kind_of(x) == "RESCALE" and len(x.args[2]) == 1  # type: ignore[arg-type]
    for part in parts_of(sizes_of(x)[axis], LONGEST_AXIS):
        terms = sliced(build, first_input(x) if is_widened else x, axis, part)
        if is_widened:  # Slicing first spares the memory for an int32 copy of the whole.
            terms = build(x.target, terms, *x.args[1:], **x.kwargs)
        sums.append(build(node.target, terms, *node.args[1:], **node.kwargs))
    return functools.reduce(functools.partial(build, tosa.ADD.default), sums)


class SumInPartsPass(GraphPass):
    def is_due(self, module: GraphModule) -> bool:
        return any(map(_is_long_sum, module.graph.nodes))

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        for node in list(filter(_is_long_sum, module.graph.nodes)):
            node.replace_all_uses_with(_in_parts(node, Builder(node, fake_mode)))
        return True

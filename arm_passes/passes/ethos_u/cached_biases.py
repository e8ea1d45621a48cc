"""Convolutions with equal weights and scales, but different biases
-> each but the first with more padding at the right, and as many more columns of zeros in its kernel

Vela 5.2.0 encodes biases together with the weights, and looks them up by the weights and scales alone.
"""

from collections import defaultdict
from typing import Any

from torch.fx import GraphModule, Node

from arm_passes.passes.base.constants import constant_data
from arm_passes.passes.base.rewrite import GraphPass
from arm_passes.passes.ethos_u.vela_graph import (
    CONVOLUTIONS,
    kind_of,
    listed,
    readers_of,
    sizes_of,
    with_zeros,
)
from arm_passes.upstream.torch_private import real_tensors


def _key(conv: Node) -> tuple[Any, ...] | None:
    """What the look-up compares, apart from the values of the weights."""
    if kind_of(conv) not in (*CONVOLUTIONS, "CONV3D"):
        return None
    key = kind_of(conv), *sizes_of(conv.args[1])  # type: ignore[arg-type]
    if kind_of(conv) == "CONV3D":  # Its rescale stays apart, and a deeper kernel is cut into new tensors.
        return key if key[2] == 1 else None
    return *key, *(tuple(listed(each.args[2])) for each in readers_of(conv) if kind_of(each) == "RESCALE")


class DistinguishWeightsPass(GraphPass):
    def _values(self, constant: Any) -> bytes | None:
        data = constant_data(self.exported_program, constant)
        with real_tensors():
            return None if data is None else data.numpy().tobytes()

    def _widen(self, conv: Node, columns: int) -> None:
        later_axes = 2 if kind_of(conv) == "DEPTHWISE_CONV2D" else 1
        wider = with_zeros(self.exported_program, conv, [0, 0] * later_axes + [0, columns])
        *pad, right = listed(conv.args[4])
        conv.update_arg(1, wider)
        conv.update_arg(4, [*pad, right + columns * listed(conv.args[5])[-1]])

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        alike, changed = defaultdict(list), False
        for node in module.graph.nodes:
            if key := _key(node):
                alike[key].append(node)
        for convs in (each for each in alike.values() if len(each) > 1):
            biases: dict[bytes, dict[bytes, int]] = defaultdict(dict)
            for conv in convs:
                weights, bias = map(self._values, conv.args[1:3])
                if weights and bias and (earlier := biases[weights].setdefault(bias, len(biases[weights]))):
                    self._widen(conv, earlier)
                    changed = True
        return changed

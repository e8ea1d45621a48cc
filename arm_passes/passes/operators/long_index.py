"""``index_select`` with a long constant index
-> the same with a reshape of that index, which stock lowers to a ``GATHER``

Stock makes a slice for each element of a constant index, and takes minutes for tens of thousands.
"""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.constants import constant_data
from arm_passes.passes.base.nodes import operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.upstream.arm import current_spec, edge
from arm_passes.upstream.torch_private import real_tensors

MOST_SLICES = 2048


class GatherLongIndicesPass(Rewrite):
    targets = (edge.index_select.default,)

    def _index(self, node: Node) -> Any:
        return constant_data(self.exported_program, operands(node)["index"])

    def decide(self, node: Node) -> Answer:
        return REWRITE if (index := self._index(node)) is not None and index.numel() > MOST_SLICES else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        """Only now are the constants real: the partitioner gets fake ones."""
        with real_tensors():
            if (torch.diff(self._index(node)) == 1).all():  # A range is one slice.
                return None
        if current_spec().is_U55_subset:
            raise Declined(f"this target has no gather, and we make at most {MOST_SLICES} slices for one")
        index = operands(node)["index"]
        node.replace_input_with(index, build(edge.view_copy.default, index, shape_of(index)))
        return node

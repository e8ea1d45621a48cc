"""A ``TRANSPOSE`` of a constant
-> a constant that is stored transposed

Vela 5.2.0 splits a transpose into steps, and in ``Sram_Only`` puts their results where the input lies: among
the constants, which are read-only. Stock leaves such transposes where it changes layouts after it has folded.
"""

from torch.fx import Node

from arm_passes.passes.base.constants import changed_weights, constant_data
from arm_passes.passes.base.nodes import dtype_of, first_input
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.ethos_u.vela_graph import copied, kind_of, listed, readers_of, sizes_of, source_of


class StoreTransposedPass(Rewrite):
    targets = ("TRANSPOSE",)

    def decide(self, node: Node) -> Answer:
        data = constant_data(self.exported_program, source_of(first_input(node)))
        return LEAVE if data is None else REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, order = first_input(node), listed(node.args[1])
        stored = changed_weights(
            self.exported_program,
            source_of(x),
            lambda data: data.to(dtype_of(x)).reshape(sizes_of(x)).permute(order),
        )
        is_returned = any(kind_of(each) == "output" for each in readers_of(node))
        return copied(build, stored) if is_returned else stored

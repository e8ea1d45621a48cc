"""The node builder turns a refusal by TOSA into a reason to decline."""

import torch

from arm_passes.passes.base.rewrite import Rewrite
from arm_passes.upstream.arm import edge, tosa
from tests.corpus import SEQ, T, _one
from tests.passes.checks import check_declined_alone


class PadsByTooFewAmounts(Rewrite):
    targets = (edge.tanh.default,)

    def rewrite(self, node, build):
        return build(tosa.PAD.default, node.args[0], [1, 1], value=0)


def test_an_operator_that_tosa_refuses_is_declined():
    check_declined_alone("TOSA refuses it", PadsByTooFewAmounts, _one("", torch.tanh, SEQ, T))

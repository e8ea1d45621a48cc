"""Each mode of padding, on dynamic axes and by amounts that vary."""

import torch.nn.functional as F
from torch import nn

from arm_passes.passes.operators.pad import RewriteDynamicPadPass
from tests.corpus import HW, IMAGE, NAMED, SEQ, T, _layers, _one
from tests.harness import cases
from tests.passes.checks import check_alone, each_case

NEGATIVE = _one("pad_negative", lambda x: F.pad(x, (1, -2, -1, 2), value=1.0), IMAGE, HW)
TO_LENGTH = _one("pad_to_length", lambda x: F.pad(x, (0, 0, 0, 30 - x.shape[1])) * 2.0, SEQ, T)


@each_case(NAMED["pad"], NEGATIVE, TO_LENGTH)
def test_alone(case):
    check_alone(RewriteDynamicPadPass, case)


@cases(
    slow=[
        NEGATIVE,
        TO_LENGTH,
        _one("pad_replicate", lambda x: F.pad(x, (2, 1, 0, 3), mode="replicate"), IMAGE, HW),
        _one("pad_circular", lambda x: F.pad(x, (2, 1, 1, 2), mode="circular"), IMAGE, HW),
        _one("pad_reflect_by_three", lambda x: F.pad(x, (3, 2), mode="reflect"), (1, 3, "t"), T),
        _layers("conv_reflect", lambda: [nn.Conv2d(3, 4, 3, 2, 1, padding_mode="reflect")], IMAGE, HW),
    ]
)
def test_lowered(lowered, case, target):
    lowered(RewriteDynamicPadPass, case, target)

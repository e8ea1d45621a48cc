"""Max pools of a dynamic image."""

from torch import nn

from arm_passes.passes.corrected.dynamic_padding import InsertDynamicPaddingPass
from arm_passes.passes.pools.max_pool import RewriteDynamicMaxPoolPass
from arm_passes.upstream.arm import stock_pass
from tests.corpus import HW, IMAGE, NAMED, _layers
from tests.harness import cases
from tests.passes.checks import check_alone, each_case


@each_case(NAMED["maxpool_pad_negative"], NAMED["maxpool_stride3_negative"], NAMED["maxpool_ceil"])
def test_alone(case):
    before, after = [stock_pass("RemoveGetItemPass")], [InsertDynamicPaddingPass]
    check_alone(RewriteDynamicMaxPoolPass, case, before=before, after=after)


@cases(
    slow=[_layers("maxpool_ceil_any", lambda: [nn.MaxPool2d(3, 2, 1, ceil_mode=True)], IMAGE, HW, shift=-4.0)]
)
def test_lowered(lowered, case, target):
    lowered(RewriteDynamicMaxPoolPass, case, target)

"""``as_strided`` of a tensor whose memory is not in the order of its elements."""

import torch.nn.functional as F

from arm_passes.passes.respelling.strided import StridedAsViewPass
from tests.assumptions.probe import SQUARE, Probe, check, each_probe
from tests.corpus import B, _one
from tests.passes.checks import changing, check_whole


def strided(x):
    return (
        (x * 2).t().as_strided(SQUARE, (4, 1)) + 1,
        x.t().tanh().as_strided((2, 8), (8, 1)),
        x.sigmoid()[2:, :1].as_strided((2, 4), (4, 1)),
    )


PROBE = Probe(strided, SQUARE)


@each_probe({"views": ("float", PROBE), "quantized_views": ("int8", PROBE, "not quantized")}, slow=["int8"])
def test_it_reads_the_memory_that_torch_does(executor, quick_observers, probe, kind, on_cpu):
    check(executor, probe, kind, on_cpu)


def test_a_global_pool_of_a_channels_last_image(executor):
    case = _one("pool", lambda x: F.adaptive_avg_pool2d(x.tanh().permute(0, 3, 1, 2), 1), ("b", 4, 5, 3), B)
    with changing(StridedAsViewPass):
        check_whole(executor, case)

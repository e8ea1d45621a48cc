"""A large average pool is right at a batch above 1."""

from arm_passes.passes.ethos_u.large_average_pools import PoolBatchAsChannelsPass
from patches.vela.faults import FAULTS


def test_the_reproducer(mended):
    mended(PoolBatchAsChannelsPass, FAULTS["large_average_pools"])

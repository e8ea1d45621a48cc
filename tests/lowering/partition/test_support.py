"""What no pass can lower, whatever the operator."""

import torch.nn.functional as F

from tests.case_kinds import unbounded
from tests.corpus import NAMED
from tests.passes.checks import check_declined


def test_positions_that_may_not_fit_int32_are_declined():
    check_declined("declare a maximum for its sizes", unbounded(lambda x: F.pad(x, (0, 0, 1, 1)).tril()))


def test_sizes_do_not_enter_control_flow():
    check_declined("sizes cannot enter TOSA's control flow", NAMED["cond"], "TOSA-1.1+FP+shape+cf")

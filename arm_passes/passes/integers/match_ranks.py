"""An ``INTDIV`` whose operands differ in rank
-> the same, with leading axes of 1

Stock gives an axis to each constant that has none, and then matches the ranks of all operands but these.
"""

from typing import Any

from arm_passes.upstream.arm import stock_pass, tosa

_Stock: Any = stock_pass("MatchArgRanksPass")


class MatchArgRanksPass(_Stock):
    """Also matches the ranks of an integer division."""

    target_ops = (*_Stock.target_ops, tosa.INTDIV.default)

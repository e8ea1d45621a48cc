"""Checks of the promise on programs that nobody wrote by hand."""

import warnings

from arm_passes import CpuFallbackWarning
from tests import harness


def check_lowering(executor, program, module, samples, target, tally):
    """Lowers ``program`` and compares it with ``module``. ``tally`` is told each way the check was eased."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CpuFallbackWarning)
        lowering = harness.lower_checked(program, target)
    lowering.warnings = [str(each.message) for each in caught]
    assert all(each.reason for each in lowering.partitioner.cpu_operators)
    if failed := [each for each in lowering.partitioner.cpu_operators if each.failed_pass]:
        assert any(each.category is CpuFallbackWarning for each in caught)
        tally("a stock pass failed, and the operator stays on the CPU", failed[0].reason)
    state, amplified = {}, False
    for inputs in samples:
        before = dict(state)
        try:
            harness.assert_matches(executor, lowering, program, module, inputs, state)
        except AssertionError:
            state = before
            if "INT" not in target:
                harness.assert_matches(executor, lowering, program, module, inputs, state, as_eager=True)
                tally("eager's own rounding or overflow decides a result")
                continue
            # A later operator can turn one step of rounding into many. Each must still be right on its own.
            amplified = True
            harness.assert_matches(executor, lowering, program, module, inputs, state, in_step=True)
    if amplified:
        tally("rounding adds up past 3 steps, and each operator is right")
    where = "partly on the CPU" if lowering.partitioner.cpu_operators else "delegated whole"
    tally(f"right, {where if lowering.delegates else 'on the CPU'}")
    return lowering

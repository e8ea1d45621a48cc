"""The promise, on programs that nobody wrote by hand. `pytest --programs N` runs N of them."""

import warnings

import torch
from hypothesis import HealthCheck, assume, given, seed, settings
from hypothesis import strategies as st

from tests import harness
from tests.programs import programs


class TiesAwayFromZero(torch.fx.Interpreter):
    """An int8 average is often exactly half a step. TOSA rounds that outward; in torch, float noise picks."""

    def call_function(self, target, args, kwargs):
        result = super().call_function(target, args, kwargs)
        return result * (1 + 1e-4) if "aten.avg_pool" in str(target) else result


def check_program(executor, case, target):
    """Returns False if torch cannot export the program with a dynamic shape."""
    try:
        program, module, sizes = harness.prepare(case, target)
    except harness.NotExportable:
        return False
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Raw Sym")
        lowering = harness.lower(program, target)
    assert [each for each in lowering.partitioner.cpu_operators if each.failed_pass] == []
    pools_in_tosa = target == harness.INT8 and "aten.avg_pool2d.default" not in lowering.cpu_targets
    reference = TiesAwayFromZero(module).run if pools_in_tosa else module
    for inputs in map(case.inputs, sizes):
        try:
            harness.assert_matches(executor, lowering, program, reference, inputs)
        except AssertionError:
            if target != harness.INT8:
                raise
            # A later operator can multiply one step of int8 rounding into many, at a fixed size just as
            # well. The dynamic lowering must then be as good as the static one: within 3 steps of it.
            static = harness.lower(torch.export.export(module, inputs), target)
            harness.assert_matches(
                executor, lowering, program, lambda *x, s=static: executor.run(s.program, x), inputs
            )
    return True


def test_generated_programs_keep_the_promise(executor, pytestconfig):
    @seed(pytestconfig.getoption("programs_seed"))
    @settings(
        max_examples=pytestconfig.getoption("programs"),
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(), st.sampled_from([harness.FLOAT] * 3 + [harness.INT8]))
    def run(case, target):
        assume(check_program(executor, case, target))

    run()

"""The promise, on programs that nobody wrote by hand. `pytest --programs N` runs N of them."""

import warnings

import torch
from hypothesis import HealthCheck, assume, given, seed, settings
from hypothesis import strategies as st

from tests import harness
from tests.programs import programs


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
    for inputs in map(case.inputs, sizes):
        try:
            harness.assert_matches(executor, lowering, program, module, inputs)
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

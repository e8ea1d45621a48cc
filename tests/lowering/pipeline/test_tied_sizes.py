"""Sizes that the first export found to be equal are still one size after quantization."""

from tests import harness
from tests.case_kinds import Loose
from tests.corpus import Two


def test_two_batches_stay_one_size(executor, quick_observers):
    def function(queries, keys):
        assert queries.shape[0] == keys.shape[0]
        return queries.view(keys.shape[0], -1, 4).tanh(), keys.view(queries.shape[0], -1, 4).tanh()

    case = Loose(
        "tied",
        lambda: Two(function),
        (("b", "u", 8), ("b", "t", 8)),
        {"b": (2, 4), "u": (3, 9), "t": (5, 12)},
    )
    program, module, sizes = harness.prepare(case, harness.INT8)
    assert len(program.range_constraints) == 3
    lowering = harness.lower(program, harness.INT8)
    assert lowering.cpu_targets == []
    harness.assert_matches(executor, lowering, program, module, case.inputs(sizes[-1]))

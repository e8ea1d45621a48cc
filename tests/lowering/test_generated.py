"""The promise, on programs that nobody wrote by hand. `pytest --programs N` runs N of them."""

import torch

from tests import harness, references
from tests.programs import program
from tests.sweeps import check_lowering


def pytest_generate_tests(metafunc):
    first, count = (metafunc.config.getoption(name) for name in ("programs_seed", "programs"))
    metafunc.parametrize("number", range(first, first + count), ids="{}-all".format)


def test_generated_program(executor, quick_observers, tally, number):
    case, is_quantized = program(number)
    print(case.name)
    target = harness.INT8 if is_quantized else harness.FLOAT
    try:
        exported, module, sizes = harness.prepare(case, harness.FLOAT, narrowed=True)
    except harness.NotExportable:
        return tally("torch cannot export it")
    if len(sizes) < len(case.trial_sizes()):
        tally("export leaves out some of its sizes")
    if not exported.range_constraints:
        tally("export makes it static")
    samples = [case.inputs(each) for each in sizes]
    if is_quantized:
        original = module
        module = harness.quantize(exported, target, samples, original=original, least_sqnr=None)
        if (
            references.sqnr(*(references.run_in_turn(each, samples) for each in (module, original)))
            < harness.LEAST_SQNR
        ):
            tally("8 bits are too few for it")
        exported = harness.export(case, module)
        assert all(harness.accepts(exported, each) for each in samples), "quantizing narrowed the range"
    lowering = check_lowering(executor, exported, module, samples, target, tally)
    assert [each for each in lowering.partitioner.cpu_operators if each.failed_pass] == []
    with torch.no_grad():
        assert lowering.manager.to_executorch().buffer

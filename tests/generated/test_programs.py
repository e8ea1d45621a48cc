"""The promise, on programs that nobody wrote by hand. `pytest --programs N` runs N of them."""

import functools

import pytest
import torch
from executorch.exir.error import InternalError

from arm_passes.model.exported import Model, Source, export_like, stand_in
from arm_passes.model.size_one import has_mistraced_slice, keep_size_one
from arm_passes.symbolic.declared import shape_env_of, sizes_left_out
from arm_passes.upstream.torch_private import size_oblivious
from tests import harness, references, streams
from tests.generated.graphs import seeds
from tests.generated.programs import draw_program, kind_of
from tests.generated.reducing import as_module, reducing
from tests.sweeps import check_lowering


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", seeds(metafunc.config), ids=lambda seed: f"{seed}-{kind_of(seed)[0]}")


def check(executor, exported, module, samples, target, export, tally=lambda *_: None):
    """``module`` is the float model, and ``export`` exports its quantized form with the same ranges."""
    if "INT" in target:
        original, module = (
            module,
            harness.quantize(exported, target, samples, original=module, least_sqnr=None),
        )
        sqnr = references.sqnr(*(references.run_in_turn(each, samples) for each in (module, original)))
        if sqnr < harness.LEAST_SQNR:
            tally("the quantized model is less than 15 dB from the float one", f"{sqnr:.0f} dB")
        # A gap that the float export has left in a range can reach down to size 1 the second time.
        had_gaps = sizes_left_out(shape_env_of(exported.graph_module))
        before, exported = exported, export(module)
        lost = [each for each in samples if not harness.accepts(exported, each)]
        is_as_before = had_gaps or all(harness.has_inner_size_one(before, each) for each in lost)
        assert is_as_before, "quantizing narrowed the range"
        samples = [each for each in samples if harness.accepts(exported, each)]
    lowering = check_lowering(executor, exported, module, samples, target, tally)
    assert [each for each in lowering.partitioner.cpu_operators if each.failed_pass] == []
    if any("A .pte holds at most" in each for each in lowering.warnings):
        refusal = pytest.raises((TypeError, InternalError), match=r"for type int(32|64)|fit in 64 bits")
        with refusal, torch.no_grad():
            lowering.manager.to_executorch()
        return tally("its maxima are too large for a .pte, as our warning says")
    with torch.no_grad():
        assert lowering.manager.to_executorch().buffer


def test_generated_program(executor, quick_observers, tally, seed):
    case = draw_program(seed)
    assert case.kind == kind_of(seed)[0]
    check_program(executor, tally, case, seed)


def check_program(executor, tally, case, seed):
    print(case.name)

    def export_case():
        exported, module, sizes = harness.prepare(case, harness.FLOAT, static=not case.ranges, narrowed=True)
        if any(low == 1 for low, _ in case.ranges.values()):
            source = Source(module, case.inputs(case.example_sizes()), {}, case.dynamic_shapes())
            keep_size_one(exported, declared := stand_in(source).space)
            if all(low > 1 for low, _ in declared.ranges.values()):  # As with Dim.AUTO.
                sizes = [each for each in sizes if 1 not in each.values()]
        return exported, module, sizes

    try:
        exported, module, sizes = export_case()
        prepare = export_case
        at_one = [case.inputs(each) for each in sizes if 1 in each.values()]
        if at_one and not references.is_faithful(exported, module, at_one) and has_mistraced_slice(exported):
            tally("torch's export is wrong at size 1, so it is exported as our warning says")
            prepare = size_oblivious()(export_case)
            exported, module, sizes = prepare()
    except harness.NotExportable:
        return tally("torch cannot export it")
    if len(sizes) < len(case.trial_sizes()):
        tally("export leaves out some of its sizes")
    samples = [case.inputs(each) for each in sizes]

    def check_excerpt(program, inputs):
        export = functools.partial(export_like, Model(program))
        check(executor, export(as_module(program)), as_module(program), [inputs], case.target, export)

    with reducing(lambda: prepare()[0], samples, check_excerpt):
        export = functools.partial(export_like, Model(exported))
        check(executor, exported, module, samples, case.target, export, tally)

    if "INT" in case.target and not case.ranges and not case.has_state:
        npu, bits = (streams.U85, streams.U55)[seed % 2], 16 if case.kind == "int16" else 8

        def check_streams(model, inputs):
            streams.assert_right(executor, streams.build(model, inputs, npu, bits), inputs)

        with reducing(lambda: prepare()[0], samples, lambda x, inputs: check_streams(as_module(x), inputs)):
            check_streams(case.build(), samples[0])
        tally("right as command streams too")

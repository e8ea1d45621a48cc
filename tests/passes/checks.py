"""What the tests of the passes share. The fixture ``lowered`` is in conftest.py.

``check_alone`` is for a pass on edge operators, and ``check_prepared`` for one that runs before quantization.
Both are much cheaper than ``lowered``, which takes a model through the whole pipeline to the reference model.
"""

import contextlib
import io
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.fx import map_arg

from arm_passes.passes.base.rewrite import Declined
from arm_passes.testing import check_pass
from arm_passes.upstream.arm import DISALLOW_TFA, RELEASE
from tests import harness, references
from tests.case_kinds import Loose
from tests.corpus import One

FLOAT_AND_INT8 = pytest.mark.parametrize("target", [harness.FLOAT, harness.INT8], ids=["float", "int8"])
STATIC_AND_DYNAMIC = pytest.mark.parametrize("static", [True, False], ids=["static", "dynamic"])
# `make test` meets each target and each kind of shape once, and `make test-slow` has the other two pairs.
TARGETS_AND_SHAPES = pytest.mark.parametrize(
    ("target", "static"),
    [
        pytest.param(harness.FLOAT, False, id="float-dynamic"),
        pytest.param(harness.INT8, True, id="int8-static"),
        pytest.param(harness.FLOAT, True, id="float-static", marks=pytest.mark.slow),
        pytest.param(harness.INT8, False, id="int8-dynamic", marks=pytest.mark.slow),
    ],
)


def resize(name, shape, ranges, **options):
    return Loose(name, lambda: One(lambda x: F.interpolate(x, **options)), (shape,), ranges)


def each_case(*cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def check_whole(executor, case, target=harness.FLOAT, static=False):
    """Right on the TOSA reference model, with nothing on the CPU."""
    lowering = harness.check(executor, case, target, static=static)
    assert lowering.cpu_targets == [], lowering.partitioner.cpu_operators
    return lowering


def rounded(x, step=0.05, zero_point=0, dtype=torch.int8):
    """``x`` between a q and a dq, for a model that is quantized by hand."""
    parameters = step, zero_point, torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype
    operators = torch.ops.quantized_decomposed
    return operators.dequantize_per_tensor(operators.quantize_per_tensor(x, *parameters), *parameters)


def _listing(graph_module):
    """The graph without its nodes' names, which a mere retrace changes."""
    places = {node: index for index, node in enumerate(graph_module.graph.nodes)}
    return [
        (
            node.target,
            str(map_arg((node.args, node.kwargs), places.get)),
            node.meta.get(DISALLOW_TFA),
            [*map(type, getattr(node.meta.get("val"), "shape", ()))] if node.op == "placeholder" else None,
        )
        for node in places
    ]


@contextlib.contextmanager
def changing(graph_pass):
    """Fails unless ``graph_pass`` changes a graph in this context. Otherwise the test says nothing of it."""
    call, changes = graph_pass.call, []

    def watched(self, graph_module):
        before = _listing(graph_module)
        result = call(self, graph_module)
        if type(self).__name__ == graph_pass.__name__:
            changes.append(_listing(result.graph_module) != before)
        return result

    with mock.patch.object(graph_pass, "call", watched):
        yield
    assert any(changes), f"{graph_pass.__name__} changed no graph"


def changing_on_1_6(graph_pass):
    """For a workaround. Older releases lay some programs out so that its fault does not arise."""
    return changing(graph_pass) if RELEASE >= (1, 6) else contextlib.nullcontext()


def check_alone(graph_pass, case, target=harness.FLOAT, static=False, trials=5, **options):
    """The pass alone changes the edge graph, adds no guard, is right at several sizes, and can be saved."""
    torch.manual_seed(0)
    inputs, shapes = case.inputs(case.example_sizes()), None if static else case.dynamic_shapes()
    check_pass(
        graph_pass, case.build(), inputs, dynamic_shapes=shapes, target=target, trials=trials, **options
    )


def check_prepared(graph_pass, case, static=False, **options):
    """The pass changes the model in our quantizer, which stays right at several sizes and can be saved.

    Returns the quantized program.
    """
    with changing(graph_pass):
        program, converted, sizes = harness.prepare(case, harness.INT8, static=static, **options)
    torch.export.save(program, saved := io.BytesIO())
    loaded, samples = torch.export.load(saved).module(check_guards=False), list(map(case.inputs, sizes))
    actual, expected = (references.run_in_turn(each, samples) for each in (loaded, converted))
    torch.testing.assert_close(actual, expected, atol=0, rtol=0, equal_nan=True)
    return program


def check_declined(reason, case, target=harness.FLOAT, static=False, in_dry_run=False):
    """The partitioner gives ``reason``, from ``decide`` unless the operator is declined ``in_dry_run``."""
    program = harness.prepare(case, target, static=static, narrowed=True, least_sqnr=None)[0]
    return assert_declined(reason, program, target, in_dry_run)


def assert_declined(reason, program, target=harness.FLOAT, in_dry_run=False):
    """The same for an exported program."""
    lowering = harness.lower(program, target)
    left = lowering.partitioner.cpu_operators
    assert any(reason in each.reason and bool(each.failed_pass) == in_dry_run for each in left), left
    return lowering


def check_declined_alone(reason, graph_pass, case, target=harness.FLOAT, **options):
    """For a reason that a lowering seldom gives, because another check declines the operator first."""
    with pytest.raises(Exception) as raised:
        check_alone(graph_pass, case, target, trials=1, **options)
    error = raised.value
    while not isinstance(error, Declined | None):  # Arm's base class wraps it.
        error = error.__cause__
    assert reason in str(error), repr(raised.value)


@contextlib.contextmanager
def declining(reason):
    """Fails unless a pass gives ``reason`` in this context. An optional pass reports it to nobody."""
    with mock.patch.object(Declined, "__init__", return_value=None) as made:
        yield
    assert any(reason in each.args[0] for each in made.call_args_list), made.call_args_list


def check_on(executor, case, target, inputs_of, sizes=None):
    """Calibrates and runs at ``sizes``, or both ends of the range, on what ``inputs_of`` makes of noise."""
    ends = [{name: each[end] for name, each in case.ranges.items()} for end in (0, 1)]
    samples = [tuple(map(inputs_of, case.inputs(each))) for each in sizes or ends]
    module = harness.quantize(harness.export(case, case.build()), target, samples, least_sqnr=None)
    program = harness.export(case, module)
    lowering = harness.lower(program, target)
    assert lowering.cpu_targets == []
    for inputs in samples:
        harness.assert_matches(executor, lowering, program, module, inputs)

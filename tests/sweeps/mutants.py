"""Wrong variants of our real passes, for the verifier to catch with its default options: `make mutants`."""

import contextlib
import importlib
import inspect
import operator
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import arm_passes
from tests import harness, references
from tests.corpus import One

LENGTHS = range(6, 21)


def attention(x):
    return F.scaled_dot_product_attention(x, x.flip(-1), x.tanh(), is_causal=True)


def overwritten(x):
    return x.slice_scatter(x[:, :, 1::2].tanh(), 2, 1, None, 2)


PROGRAMS = {
    "conv": lambda: nn.Conv2d(2, 4, 5, 2, 2),
    "max_pool": lambda: One(lambda x: F.max_pool2d(x - 2, 3, 2, 1)),
    "avg_pool": lambda: One(lambda x: F.avg_pool2d(x.relu() + x, 3, 2, 1, count_include_pad=True)),
    "mean": lambda: One(lambda x: (x + 1).mean(2)),
    "variance": lambda: One(lambda x: x.var(2)),
    "select": lambda: One(lambda x: x[:, :, -2].tanh()),
    "roll": lambda: One(lambda x: x.tanh().roll(2, 2)),
    "cumsum": lambda: One(lambda x: x.cumsum(2)),
    "reflect": lambda: One(lambda x: F.pad(x.tanh(), (0, 0, 2, 3), "reflect")),
    "replicate": lambda: One(lambda x: F.pad(x.tanh(), (0, 0, 2, 3), "replicate")),
    "fill": lambda: One(lambda x: F.pad(x.relu(), (0, 0, 1, 2), value=0.5)),
    "steps": lambda: One(lambda x: x[:, :, 1::3].tanh()),
    "overwrite": lambda: One(overwritten),
    "log1p": lambda: One(lambda x: x.abs().log1p()),
    "expm1": lambda: One(torch.expm1),
    "acos": lambda: One(lambda x: x.tanh().mul(0.9).acos()),
    "remainder": lambda: One(lambda x: x % 0.75),
    "attention": lambda: One(attention),
    "relu_cat": lambda: One(lambda x, conv: torch.cat([x, conv(x).relu()], 1), nn.Conv2d(2, 2, 1)),
    "bilinear": lambda: One(lambda x: F.interpolate(x, size=(7, 6), mode="bilinear")),
    "corners": lambda: One(lambda x: F.interpolate(x, size=(7, 6), mode="bilinear", align_corners=True)),
    "adaptive": lambda: One(lambda x: F.adaptive_avg_pool2d(x, (3, 6))),
    "dilated": lambda: One(lambda x: F.max_pool2d(x - 1, 3, 1, 1, 2)),
    "by_size": lambda: One(lambda x: x / x.shape[2] + x),
    "look_up": lambda: One(lambda x: x.tanh()[:, :, torch.arange(x.shape[2], dtype=torch.int32) - 3]),
}

# The module in arm_passes.passes, a piece of its source, what replaces that, the program, and the targets.
MUTANTS = [
    ("base.windows", "input_qparams(node).get_zp_per_tensor()", "-128", "conv", "int8"),
    ("base.windows", "return 0 if dtype", "return 0.01 if dtype", "conv", "float"),
    ("base.windows", "return -torch.inf if", "return 0.0 if", "max_pool", "float"),
    ("base.windows", "torch.iinfo(dtype).min", "0", "max_pool", "int8"),
    ("corrected.dynamic_padding", "moved[::2], moved[1::2]", "moved[1::2], moved[::2]", "conv", "float int8"),
    ("pools.avg_pool", "margins, zero_points[0])", "margins, 0)", "avg_pool", "int8"),
    ("base.windows", "window.padding if counts_padding else 0", "0", "avg_pool", "float int8"),
    ("operators.mean", "total, reduced_count(node))", "total, reduced_count(node) + 1)", "mean", "float"),
    (
        "operators.mean",
        "total, reduced_count(node))",
        "total, __import__('torch').sym_min(reduced_count(node), 19))",
        "mean",
        "float",
    ),
    ("sizes.fixed_point", "each.divisor * size,", "each.divisor * size + 1,", "mean", "int8"),
    ("sizes.quantized_scaling", "min(_GUARD_BITS +", "min(0, _GUARD_BITS +", "mean", "int8"),
    (
        "base.quantized",
        "[unit / scale], 0, zero_point)",
        "[unit / scale], 0, zero_point + 1 - 2 * (zero_point > 0))",
        "cumsum",
        "int8",
    ),
    ("base.quantized", "[unit / scale]", "[1.05 * unit / scale]", "mean", "int8"),
    ("base.quantized", "    if zero_point:", "    if False:", "cumsum", "int8"),
    ("operators.variance", "1 if correction is None else correction", "0", "variance", "float int8"),
    ("operators.variance", "biased, count - (", "biased, count + 1 - (", "variance", "float int8"),
    ("corrected.select", "index + size if highest", "index + size - 1 if highest", "select", "float int8"),
    ("operators.roll", "size - (shift if is_within else shift % size)", "shift", "roll", "float int8"),
    (
        "operators.cumsum",
        "(longest - 1).bit_length()",
        "(longest - 1).bit_length() - 1",
        "cumsum",
        "float int8",
    ),
    (
        "operators.cumsum",
        "axis, shift, 0), axis, 0, size)",
        "axis, 0, shift), axis, shift, shift + size)",
        "cumsum",
        "float",
    ),
    ("operators.pad", "size - 1 - count if at_end", "size - count if at_end", "reflect", "float int8"),
    ("operators.pad", "build(edge.flip.default, inner, [axis])", "inner", "reflect", "float"),
    (
        "operators.pad",
        "size - 1 if at_end else 0, 1)",
        "size - 2 if at_end else 0, 1)",
        "replicate",
        "float int8",
    ),
    ("operators.pad", "value / qparams.scale + qparams.zp", "qparams.zp", "fill", "int8"),
    ("operators.pad", 'named["value"] or 0', "0", "fill", "float"),
    ("base.slices", "(0, 1 - step)", "(1 - step, 0)", "steps", "float int8"),
    ("operators.slice_scatter", "mask, source, x)", "mask, x, source)", "overwrite", "float int8"),
    ("numerics.elementary", "where(x > 1, 1, x / kept)", "where(x > 12, 1.01, x / kept)", "log1p", "float"),
    ("numerics.elementary", "range(1, 8)", "range(1, 3)", "expm1", "float"),
    ("numerics.elementary", "abs(x) > 0.35", "x > 0.35", "expm1", "float"),
    ("numerics.elementary", "angle * -2 + math.pi)", "angle * -2 + 3.14)", "acos", "float"),
    ("numerics.elementary", "for n in range(9)", "for n in range(3)", "acos", "float"),
    ("numerics.rounding", "where(is_past, left + y, left)", "left", "remainder", "float"),
    ("masks.attention", "aten.le.Tensor", "aten.lt.Tensor", "attention", "int8"),
    ("masks.masked_values", "** -0.5 if scale", "** -0.49 if scale", "attention", "int8"),
    (
        "masks.masked_values",
        "self.choose(counted, build(aten.exp.default, shifted), 0.0)",
        "build(aten.exp.default, shifted)",
        "attention",
        "int8",
    ),
    (
        "numerics.quantized_activation",
        'named["zero_point"] > max',
        'named["zero_point"] < max',
        "relu_cat",
        "int8",
    ),
    ("operators.resize", "2 * top), top - bottom)", "2 * top), 0)", "bilinear", "float int8"),
    ("operators.resize", "larger(after - 1, 1)", "after", "corners", "float int8"),
    ("operators.resize", "each, before - 1) for", "each, before - 2) for", "corners", "float"),
    ("pools.window_pools", "size + count - 1) // count", "size) // count", "adaptive", "float int8"),
    ("pools.window_pools", "-math.inf if is_float(x) else -(2**30)", "0", "dilated", "float int8"),
    ("base.size_tensors", "[size + shift])", "[size + shift + size // 20])", "by_size", "float"),
    ("base.size_tensors", "[size + shift])", "[size + shift + (size % 7) // 6])", "by_size", "float"),
    (
        "operators.gather",
        "build.cast(index, torch.int32), size)",
        "build.cast(index, torch.int32), size + 1)",
        "look_up",
        "float int8",
    ),
]
CASES = [(*each[:4], kind) for each in MUTANTS for kind in each[4].split()]
TARGETS = {"float": harness.FLOAT, "int8": harness.INT8}


def functions(code):
    """The code of each function of a module, and of each method."""
    for each in (each for each in code.co_consts if isinstance(each, types.CodeType)):
        if not each.co_flags & inspect.CO_NEWLOCALS:  # A class.
            yield from functions(each)
        elif "<" not in each.co_qualname:
            yield each


@contextlib.contextmanager
def mutated(name, right, wrong):
    module = importlib.import_module(f"arm_passes.passes.{name}")
    source, saved = inspect.getsource(module), {}
    assert source.count(right) == 1, f"{name} no longer has {right!r} exactly once"
    for code in functions(compile(source.replace(right, wrong), module.__file__, "exec")):
        function = operator.attrgetter(code.co_qualname)(module)
        function = getattr(function, "fget", getattr(function, "__func__", function))
        saved[function], function.__code__ = function.__code__, code
    try:
        yield saved
    finally:
        for function, code in saved.items():
            function.__code__ = code


def model(name):
    torch.manual_seed(0)
    shapes = ({2: Dim("t", min=LENGTHS[0], max=LENGTHS[-1])},)
    return PROGRAMS[name]().eval(), (torch.randn(1, 2, 9, 6),), shapes


def results(executor, name, kind):
    """At every size, and three scales of input."""
    module, example, shapes = model(name)
    samples = [(torch.randn(1, 2, size, 6) * scale,) for size in LENGTHS for scale in (1, 0.1, 30)]
    program = torch.export.export(module, example, dynamic_shapes=shapes)
    if kind == "int8":
        converted = harness.quantize(program, harness.INT8, samples[::3], least_sqnr=None)
        program = torch.export.export(converted, example, dynamic_shapes=shapes)
    lowered = harness.lower(program, TARGETS[kind]).program
    return [executor.run(lowered, references.copies(each))[0] for each in samples]


@pytest.mark.parametrize(("name", "kind"), sorted({each[3:] for each in CASES}))
def test_the_real_pass_is_verified(name, kind):
    module, example, shapes = model(name)
    report = arm_passes.verify(module, example, dynamic_shapes=shapes, target=TARGETS[kind])
    assert report.ok and report.proof.proved, report


@pytest.mark.parametrize(
    "case", CASES, ids=[f"{each[0]}.{index}-{each[4]}" for index, each in enumerate(CASES)]
)
def test_mutant(executor, tally, case):
    *mutation, name, kind = case
    module, example, shapes = model(name)
    with mutated(*mutation):
        report = arm_passes.verify(module, example, dynamic_shapes=shapes, target=TARGETS[kind])
        wrong = results(executor, name, kind) if report.ok else None
    if any(each.failed_pass for each in report.cpu_operators):
        return tally("it does not lower")
    if wrong is None:
        assert report.stage("numerics").status == "failed", report
        return tally(
            "caught", report.faults[0].blame.pass_name if report.faults[0].blame else "no pass named"
        )
    if all(map(torch.equal, wrong, results(executor, name, kind))):
        return tally("it changes no result")
    pytest.fail("missed")

"""torch's own operator samples, with every axis dynamic, against eager. `make opinfo` runs this."""

import itertools
import re

import pytest
import torch
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch.export import Dim
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from tests import harness, references
from tests.sweeps import check_lowering

LARGEST = 64
# op_db seeds these inside the call, which export does not record. And the signs of singular vectors are free.
NO_ONE_RESULT = re.compile(
    r"bernoulli|cauchy|dropout|exponential$|fractional_max|geometric|multinomial|normal($|\.)|^rand|rrelu|uniform"
    r"|multi_head_attention|svd|pca_lowrank"
)


class Call(torch.nn.Module):
    """An operator on a sample's arguments, whose tensors are the inputs."""

    def __init__(self, operator, sample):
        super().__init__()
        leaves, spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        self.example = tuple(
            each.detach().to_dense().contiguous() for each in leaves if torch.is_tensor(each)
        )

        def call(tensors):
            first, args, kwargs = spec.unflatten([next(tensors) if torch.is_tensor(e) else e for e in leaves])
            return tuple(pytree.tree_leaves(operator(first, *args, **kwargs)))

        self.call = call

    def forward(self, *tensors):
        return self.call(iter(tensors))


def is_usable(call, quantized):
    """Whether the sample has an axis to vary, and one result: a finite one if it is to be quantized."""
    tensors = call.example
    if not all(each.layout == torch.strided and 0 < each.numel() < 20_000 for each in tensors):
        return False
    if not any(1 < size <= LARGEST for each in tensors for size in each.shape):
        return False
    try:
        first, second = references.run_in_turn(call, [tensors, tensors])
        torch.testing.assert_close(first, second, atol=0, rtol=0, equal_nan=True)
        return not quantized or all(torch.as_tensor(each).isfinite().all() for each in (*tensors, *first))
    except Exception:
        return False


def calls_of(info, quantized, count):
    """``count`` usable samples, spread from the first to the last."""
    torch.manual_seed(0)
    samples = itertools.islice(info.sample_inputs("cpu", torch.float32), 100)
    usable = [call for each in samples if is_usable(call := Call(info.op, each), quantized)]
    picks = {round(index * (len(usable) - 1) / max(count - 1, 1)) for index in range(count)}
    return [usable[index] for index in sorted(picks)] if usable else []


def export(module, example):
    shapes, inputs = torch.export.ShapesCollection(), references.copies(example)
    for each in inputs:
        sizes = enumerate(each.shape)
        shapes[each] = {axis: Dim.AUTO(min=2, max=LARGEST) for axis, size in sizes if 1 < size <= LARGEST}
    return torch.export.export(module, inputs, dynamic_shapes=shapes)


def resized(tensor, change):
    """Each axis that is longer than 1, cropped or repeated.

    Rising integers still rise: on offsets that fall, torch's `embedding_bag` returns unwritten memory.
    """
    rises = tensor.dtype == torch.int64 and tensor.dim() == 1 and bool((tensor.diff() >= 0).all())
    for axis, size in enumerate(tensor.shape):
        if size > 1:
            tensor = tensor.index_select(axis, torch.arange(max(change(size), 2)) % size)
    return tensor.sort().values if rises else tensor


def repeats(tensor):
    return not tensor.is_floating_point() and tensor.unique().numel() < tensor.numel()


def writes(program):
    """torch leaves open which of several values written to one place stays there."""
    return any(
        re.search(r"index_copy|index_put\b|\bput\b|scatter\.src", str(node.target))
        for node in program.graph.nodes
    )


def samples_for(call, program, quantized):
    """The example, and the other sizes that eager and the exported program take."""
    samples, values = (
        [call.example],
        [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")],
    )
    for change in (lambda size: size + 1, lambda size: 2 * size + 3, lambda size: size - 1, lambda size: 2):
        inputs = []
        for each, traced in zip(call.example, values[-len(call.example) :], strict=True):
            other = resized(each, change)
            for axis, size in enumerate(traced.shape):
                if isinstance(size, int) or size.node.expr.is_number:
                    other = other.index_select(axis, torch.arange(each.shape[axis]) % other.shape[axis])
            inputs.append(other)
        if any(
            repeats(new) and not repeats(old) for old, new in zip(call.example, inputs, strict=True)
        ) and writes(program):
            continue
        try:
            (expected,) = references.run_in_turn(call, [inputs])
            (exported,) = references.run_in_turn(program.module(), [inputs])
            torch.testing.assert_close(exported, expected, equal_nan=True)
        except Exception:
            continue
        if not quantized or all(torch.as_tensor(each).isfinite().all() for each in expected):
            samples.append(tuple(inputs))
    return samples


def works_without_us(call, serialize):
    try:
        config = EdgeCompileConfig(_check_ir_validity=False)
        manager = to_edge_transform_and_lower(export(call, call.example), compile_config=config)
        return bool(manager.to_executorch() if serialize else manager)
    except Exception:
        return False


def check_call(executor, call, target, tally):
    quantized = target == harness.INT8
    try:
        program, module = export(call, call.example), call
    except Exception:
        return tally("torch cannot export it")
    samples = samples_for(call, program, quantized)
    try:
        if quantized:
            module = harness.quantize(program, target, samples, original=call, least_sqnr=None)
            sqnr = references.sqnr(*(references.run_in_turn(each, samples) for each in (module, call)))
            if sqnr < harness.LEAST_SQNR:
                tally("8 bits are too few for it", f"{sqnr:.0f} dB")
            program = export(module, call.example)
        outcomes = []
        lowering = check_lowering(
            executor, program, module, samples, target, lambda *each: outcomes.append(each)
        )
        with torch.no_grad():
            assert lowering.manager.to_executorch().buffer
    except Exception as error:
        # A wrong number in a delegate is ours, whatever else ExecuTorch cannot do with the operator.
        is_wrong = "not close" in str(error) or "not equal" in str(error)
        if works_without_us(call, serialize=not is_wrong):
            raise
        return tally("ExecuTorch cannot export it, even with no partitioner")
    for outcome in outcomes:
        tally(*outcome)
    left = lowering.partitioner.cpu_operators
    if (left or not lowering.delegates) and may_be_lost(left) and static_control(executor, call, target):
        tally("lost: stock delegates it at a fixed size", left[0].reason if left else "")


def has_one_float_result(info):
    is_random = info.has_nondeterministic_output or NO_ONE_RESULT.search(info.full_name)
    return torch.float32 in info.dtypes and not is_random


def may_be_lost(cpu_operators):
    """Not if stock has no rule for one of the operators. That saves most runs of the control."""
    return not any("Not included in" in each.reason for each in cpu_operators)


def static_control(executor, call, target):
    """Whether stock delegates the whole sample at its fixed size, and rightly."""
    try:
        program, module = torch.export.export(call, references.copies(call.example)), call
        if target == harness.INT8:
            module = harness.quantize(program, target, [call.example], harness.STOCK, call, least_sqnr=None)
            program = torch.export.export(module, references.copies(call.example))
        lowering = harness.lower(program, target, harness.STOCK)
        harness.assert_matches(executor, lowering, program, module, call.example)
    except Exception:
        return False
    return bool(lowering.delegates) and not lowering.cpu_targets


@pytest.mark.parametrize("target", [harness.FLOAT, harness.INT8], ids=["float", "int8"])
@pytest.mark.parametrize(
    "info",
    [each for each in op_db if has_one_float_result(each)],
    ids=lambda info: info.full_name,
)
def test_operator(executor, quick_observers, pytestconfig, tally, info, target):
    calls = calls_of(info, target == harness.INT8, pytestconfig.getoption("samples"))
    if not calls:
        tally("no sample has an axis to vary and one result")
    for call in calls:
        check_call(executor, call, target, tally)

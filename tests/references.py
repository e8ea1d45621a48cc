"""What results are measured against. The float model is the reference of all; none comes from our code."""

import contextlib
import copy
import math

import torch
from torch.utils import _pytree as pytree
from torchao.quantization.pt2e import ObserverBase


def copies(tree):
    return pytree.tree_map_only(torch.Tensor, lambda each: each.detach().clone(), tree)


@contextlib.contextmanager
def starting_from(module, state):
    """Runs ``module`` from ``state`` and restores its buffers. Yields what they then were, by name."""
    buffers = {name: each for name, each in module.named_buffers() if "activation_post_process" not in name}
    saved, final = copies(buffers), {}
    with torch.no_grad():
        for name, value in state.items():
            buffers[name].copy_(value)
        try:
            yield final
        finally:
            final.update(copies(buffers))
            for name, value in saved.items():
                if not torch.equal(buffers[name], value):
                    buffers[name].copy_(value)


def _calls(module, samples):
    with torch.no_grad():
        return [copies(pytree.tree_leaves(module(*copies(sample)))) for sample in samples]


def run_in_turn(module, samples):
    """The flat outputs of one instance for each sample in turn."""
    with starting_from(module, {}):
        return _calls(module, samples)


def is_faithful(program, module, samples):
    """Whether torch's exported ``program`` computes what ``module`` does."""
    wanted = run_in_turn(module, samples)
    try:
        got = run_in_turn(program.module(check_guards=False), samples)
        torch.testing.assert_close(got, wanted, equal_nan=True)
    except (AssertionError, RuntimeError, IndexError):
        return False
    return True


def _in_float64(module, samples, dtype=torch.float32):
    """As ``run_in_turn``, with the rounding of ``dtype`` only at the end."""

    def cast(tree, old, new):
        return pytree.tree_map_only(torch.Tensor, lambda x: x.to(new) if x.dtype == old else x, tree)

    results = run_in_turn(copy.deepcopy(module).double(), cast(samples, dtype, torch.float64))
    return cast(results, torch.float64, dtype)


def _sums_near_overflow(result):
    """Whether it has values of about the dtype's largest, other than a mask's fill itself."""
    largest = torch.finfo(result.dtype).max
    return bool(((result.abs() > largest / 4) & (result.abs() < largest)).any())


def assert_as_exact_as_eager(actual, module, inputs):
    """For the float results that eager itself does not determine. All others must be close to eager's.

    Which sums near the dtype's largest value overflow depends on their order, so only finite ones count.
    In half precision, a result whose terms cancel is mostly rounding. It may be as far from the result in
    float64 as eager's is, up to 8 times the dtype's epsilon.
    """
    for index, (got, wanted) in enumerate(zip(actual, *run_in_turn(module, [inputs]), strict=True)):
        try:
            assert_close(got, wanted, None, "against eager")
        except AssertionError:
            if not torch.is_tensor(wanted) or not wanted.is_floating_point() or got.shape != wanted.shape:
                raise
            if _sums_near_overflow(wanted):
                finite = got.isfinite() & wanted.isfinite()
                assert_close(got[finite], wanted[finite], None, "where both are finite")
            elif wanted.element_size() == 2:
                exact = _in_float64(module, [inputs], wanted.dtype)[0][index]
                noise = min(float((wanted - exact).abs().max()), 8 * torch.finfo(wanted.dtype).eps)
                torch.testing.assert_close(got, exact, atol=noise, rtol=0)
            else:
                raise


def assert_prepared(prepared, samples, expected, original=None):
    """Calibrates, and compares. Each observer returns a copy, as the q and dq that replace it will.

    Eager can be the one that is off: its norm of equal values is not quite 0. So a difference is taken to
    ``original``, an untouched copy of the float model, in float64.
    """

    def compare(due):
        for got, wanted in zip(pytree.tree_leaves(actual), pytree.tree_leaves(due), strict=True):
            assert_close(got, wanted, None, "the prepared model", narrowed_too=True)

    observers = [each for each in prepared.modules() if isinstance(each, ObserverBase)]
    hooks = [each.register_forward_hook(lambda _, __, result: copies(result)) for each in observers]
    actual = _calls(prepared, samples)
    for hook in hooks:
        hook.remove()
    try:
        compare(expected)
    except AssertionError:
        if original is None:
            raise
        compare(_in_float64(original, samples))


def assert_same_state(converted, original):
    buffers = dict(converted.named_buffers())
    for name, value in original.named_buffers():
        assert name not in buffers or torch.equal(buffers[name], value), f"calibration changed {name}"


def sqnr(actual, expected):
    """In dB, over all calls, for the worst float output."""
    worst = math.inf
    for got, due in zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True):
        if torch.is_tensor(due[0]) and due[0].is_floating_point():
            got, due = (torch.cat([each.flatten().double() for each in side]) for side in (got, due))
            if noise := float((got - due).square().sum()):
                signal = max(float(due.square().sum()), 1e-30)
                worst = min(worst, 10 * (math.log10(signal) - math.log10(noise)))
    return worst


def _step(node):
    while getattr(node, "target", None) is torch.ops.aten.copy_.default:
        node = node.args[1]
    return node.args[1] if "dequantize_per_tensor" in str(getattr(node, "target", "")) else None


def output_steps(program):
    """The quantization step of each output that has one."""
    return [_step(node) for node in program.graph.output_node().args[0]]


def coarsest_step(module):
    """The largest quantization step in ``module`` and its branches, for a result that a branch gives."""
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    return max(filter(None, (_step(node) for graph in graphs for node in graph.nodes)), default=None)


def state_step(program, name):
    """The quantization step of what is written to a buffer, if it has one."""
    names = program.graph_signature.inputs_to_buffers
    writes = program.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    return next((_step(node) for node in reversed(writes) if names.get(node.args[0].name) == name), None)


def assert_close(actual, expected, step, where, narrowed_too=False):
    """Within 3 steps if there is a ``step``. Otherwise within 1e-3, or that share of a smaller result."""
    if not torch.is_tensor(expected):
        assert actual == expected, f"{where}: {actual}, not {expected}"
        return
    if narrowed_too and (actual.dtype, expected.dtype) == (torch.int32, torch.int64):
        actual = actual.long()
    atol, rtol = 3.001 * (step or 0), 0.0
    if not step and (expected.is_floating_point() or expected.is_complex()):
        largest = float(expected.abs().nan_to_num(0, 0).max()) if expected.numel() else 0
        # A sum rounds in proportion to its terms, for which the largest result stands.
        rtol = 1e-5 if expected.element_size() > 2 else 8 * torch.finfo(expected.dtype).eps
        atol = max(min(1e-3, 1e-3 * largest), 1e-5, rtol * largest * (0.1 if rtol == 1e-5 else 1))
        if not largest:  # The terms cancel. The reference model does not round a half convolution's sum.
            atol = max(atol, torch.finfo(expected.dtype).eps)
    torch.testing.assert_close(
        actual, expected, atol=atol, rtol=rtol, equal_nan=True, msg=lambda text: f"{where}: {text}"
    )

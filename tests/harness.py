"""Exports, quantizes, lowers and runs a case, through our classes or through stock's."""

import copy
import operator
import re
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
import sympy
import torch
from executorch.backends.arm import quantizer as stock_quantizer
from executorch.backends.arm.tosa import partitioner as stock_partitioner
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch._dynamo.exc import UserError
from torch.utils import _pytree as pytree
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import arm_passes
from arm_passes.model.sizes import bind, expression, user_placeholders
from arm_passes.running.eager import Interpreter
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.declared import added_guards, declare_ranges, shape_env_of
from arm_passes.upstream.arm import RELEASE, aten_op
from arm_passes.upstream.flatbuffer import read_blocks
from arm_passes.verification.stepwise import InStep
from tests import references

FLOAT = "TOSA-1.1+FP+shape"
INT8 = "TOSA-1.1+INT+shape"
INT16 = "TOSA-1.1+INT+int16+shape"  # Quantized with 16-bit activations.
CAST = "dim_order_ops._to_dim_order_copy.default"
LEAST_SQNR = 15  # dB. Eight bits give 30 to 45, less where rounding flips a comparison.
_ORDERS_AXES = (" in should_swap)", " in __lt__)")
STOCK = SimpleNamespace(
    TOSAPartitioner=stock_partitioner.TOSAPartitioner, TOSAQuantizer=stock_quantizer.TOSAQuantizer
)


class NotExportable(Exception):
    """torch itself cannot export the case with its dynamic shapes."""


def _export_float(case, module):
    """The program and its ``dynamic_shapes``, which are ``Dim.DYNAMIC`` if torch refuses the named ones."""
    try:
        return export(case, module, shapes=case.dynamic_shapes()), case.dynamic_shapes()
    except UserError:
        # With named dimensions torch refuses each guard that it cannot prove, true ones too.
        shapes = tuple(
            {axis: torch.export.Dim.DYNAMIC(min=dim.min, max=dim.max) for axis, dim in dims.items()}
            for dims in case.dynamic_shapes()
        )
        return export(case, module, shapes=shapes), shapes


def export(case, module, static=False, shapes=None):
    shapes = None if static else shapes or case.dynamic_shapes()
    return torch.export.export(module, case.inputs(case.example_sizes()), dynamic_shapes=shapes)


def accepts(program, inputs):
    """Whether ``inputs`` pass torch's own check of what export assumed, apart from "no size is 1"."""
    check = getattr(program.module(), "_guards_fn", None)
    try:
        if check:
            check(*inputs)
    except AssertionError as error:
        may_say_not_one = re.search(r"(!= 1|> 1|>= 2|(\d+) \* .* (!=|>) \2)$", str(error))
        return bool(may_say_not_one) and _breaks_no_other_guard(program, inputs)
    return True


def _declared_and_given(program, inputs):
    pairs = zip(user_placeholders(program), inputs, strict=True)
    return [each for node, x in pairs for each in zip(node.meta["val"].shape, x.shape, strict=True)]


def _broken_guards(program, inputs, least=1):
    """All that fail, and the sizes, each raised to ``least``. torch's check stops at the first."""
    env = shape_env_of(program.graph_module)
    sizes = bind([(expression(a), b) for a, b in _declared_and_given(program, inputs)])
    values = {symbol: sympy.Integer(max(size, least)) for symbol, size in sizes.items()}
    # To order a tensor's axes, torch compares their strides, which tie where an axis is 1.
    guards = [env.replace(each.expr) for each in env.guards if not str(each.sloc).endswith(_ORDERS_AXES)]
    return [each for each in guards if each.xreplace(values) == sympy.false], values


def _breaks_no_other_guard(program, inputs):
    # Export may fix a Dim.AUTO, and the guard that did so then reads as true.
    if any(not is_dynamic(a) and a != b for a, b in _declared_and_given(program, inputs)):
        return False
    guards, values = _broken_guards(program, inputs)
    return all(_says_not_one(each, values) for each in guards)


def has_inner_size_one(program, inputs):
    """Whether export assumed that a size such as ``(n + 1) // 2`` is not 1, and ``inputs`` make it so."""
    return bool(_broken_guards(program, inputs, least=2)[0])


def _says_not_one(guard, values):
    """``a != a * k``, which compares two strides, is a way of saying ``k != 1``. So is ``c * k > c``."""
    if isinstance(guard, sympy.Ne | sympy.Gt) and guard.lhs.primitive()[0] == guard.rhs:
        return guard.lhs.xreplace(values) == guard.rhs
    if isinstance(guard, sympy.Ne) and sympy.denom(guard.rhs / guard.lhs) == 1:
        return True
    return isinstance(guard, sympy.Ne | sympy.Ge) and guard.lhs.xreplace(values) == 1


def quantize(program, target, samples, classes=arm_passes, original=None, least_sqnr=LEAST_SQNR):
    """The converted model, once it and the prepared one are shown to compute what the float model does."""
    original = copy.deepcopy(original or program.module(check_guards=False))
    quantizer = classes.TOSAQuantizer(TosaCompileSpec(target))
    if "int16" in target:
        quantizer.set_global(stock_quantizer.get_symmetric_a16w8_quantization_config())
    else:
        quantizer.set_global(stock_quantizer.get_symmetric_quantization_config())
    prepared = prepare_pt2e(program.module(check_guards=classes is not STOCK), quantizer)
    expected = references.run_in_turn(original, samples)
    references.assert_prepared(prepared, samples, expected, original)
    converted = convert_pt2e(prepared)
    references.assert_same_state(converted, original)
    if least_sqnr is not None:
        sqnr = references.sqnr(references.run_in_turn(converted, samples), expected)
        assert sqnr >= least_sqnr, f"the converted model is {sqnr:.1f} dB from the float one"
    return converted


def prepare(case, target, classes=arm_passes, static=False, narrowed=False, least_sqnr=LEAST_SQNR):
    """The program to lower, the module that it must match, and the sizes to try.

    Only if ``narrowed`` may export leave some of the case's sizes out.
    """
    torch.manual_seed(0)
    module = case.build().eval()
    sizes = [case.example_sizes()] if static else case.trial_sizes()
    try:
        program, shapes = (export(case, module, static), None) if static else _export_float(case, module)
    except Exception as error:
        raise NotExportable from error
    left_out = [each for each in sizes if not accepts(program, case.inputs(each))]
    assert narrowed or not left_out, f"export leaves out {left_out}"
    sizes = [each for each in sizes if each not in left_out]
    if "INT" in target:
        module = quantize(program, target, [case.inputs(each) for each in sizes], classes, module, least_sqnr)
        program = export(case, module, static, shapes)  # In the same way as the float model.
        assert all(accepts(program, case.inputs(each)) for each in sizes), "quantizing narrowed the range"
    return program, module, sizes


@dataclass
class Lowering:
    manager: object
    partitioner: object
    warnings: object = field(default=(), kw_only=True)

    @property
    def program(self):
        return self.manager.exported_program()

    @property
    def delegates(self):
        return [each for each in self.program.graph_module.modules() if hasattr(each, "processed_bytes")]

    @property
    def tosa(self):
        return [bytes(each.processed_bytes) for each in self.delegates]

    @property
    def cpu_targets(self):
        """Read from the graph, not from what the partitioner says of itself."""
        return [
            str(aten_op(node.target))
            for node in self.program.graph.nodes
            if node.op == "call_function"
            and node.target is not operator.getitem
            and not isinstance(node.meta.get("val"), int | torch.SymInt | torch.SymBool)
            and not any(
                word in str(node.target) for word in ("quantize_per", "call_delegate", "_assert_scalar")
            )
        ]

    def operator_counts(self):
        return Counter(each.name for tosa in self.tosa for each in read_blocks(tosa)[0].operators)


def lower(program, target, classes=arm_passes, **options):
    partitioner = classes.TOSAPartitioner(TosaCompileSpec(target), **options)
    config = EdgeCompileConfig(_check_ir_validity=False)
    return Lowering(
        to_edge_transform_and_lower(program, partitioner=[partitioner], compile_config=config), partitioner
    )


def assert_matches(executor, lowering, program, module, inputs, state=None, in_step=False, as_eager=False):
    """One call of the lowered program against ``module``, both from ``state``, which it advances.

    With ``in_step``, each quantized operator of ``module`` is given the TOSA's own inputs.
    With ``as_eager``, the outputs are held to ``references.assert_as_exact_as_eager``.
    """
    state, inner = {} if state is None else state, [] if in_step else None
    before = dict(state)
    actual = executor.run(lowering.program, references.copies(inputs), state=state, inner=inner)
    with references.starting_from(module, before) as due:
        if as_eager:
            references.assert_as_exact_as_eager(actual, module, inputs)
        operands = references.copies(inputs)
        call = Interpreter(module, hook := InStep(inner)).run_flat if in_step else module
        expected = references.copies(pytree.tree_leaves(call(*operands)))  # One may be a buffer itself.
    assert not (in_step and hook.stray), hook.stray
    shapes = [tuple(each.shape) for each in inputs]
    if not as_eager:
        for got, wanted, step in zip(actual, expected, references.output_steps(program), strict=True):
            references.assert_close(got, wanted, step, f"at {shapes}")
    for name, value in state.items():
        references.assert_close(value, due[name], references.state_step(program, name), f"{name} at {shapes}")


def lower_checked(program, target, classes=arm_passes):
    """Lowers, and asserts that no delegate rests on an added guard."""
    shape_env = shape_env_of(program.graph_module)
    declare_ranges(shape_env, program.range_constraints)
    guards = len(shape_env.guards)
    lowering = lower(program, target, classes)
    # One of torch's own decompositions may add one. Then nothing may be delegated.
    assert not (added := added_guards(shape_env, guards)) or not lowering.delegates, added
    return lowering


def check(executor, case, target, classes=arm_passes, static=False, delegated=True, **options):
    """Lowers once, and calls one instance at every trial size. Something must be delegated, or nothing.

    With ``delegated`` None, the caller checks what stays on the CPU.
    """
    program, module, sizes = prepare(case, target, classes, static, **options)
    lowering, state = lower_checked(program, target, classes), {}
    assert delegated is None or bool(lowering.delegates) == delegated, lowering.partitioner.cpu_operators
    for each in sizes:
        assert_matches(executor, lowering, program, module, case.inputs(each), state)
    return lowering


def check_delegated(executor, case, target, static=False, **options):
    """As ``check``. Exactly the operators that ``case`` names stay on the CPU, and no pass fails."""
    lowering = check(executor, case, target, static=static, delegated=None, **options)
    left, is_quantized = lowering.partitioner.cpu_operators, "INT" in target
    assert not any(each.failed_pass for each in left), left
    if not is_quantized or case.int8_needs <= RELEASE:
        expected = {*case.on_cpu, *(case.on_cpu_in_int8 if is_quantized else ())}
        assert set(lowering.cpu_targets) == expected, left
        assert expected or len(lowering.delegates) == 1
    return lowering


def cases(*quick, slow=(), targets=(FLOAT, INT8)):
    """Parametrizes a test's ``case`` and ``target``. `make test` runs the ``quick`` cases only."""
    marked = [(case, case.is_slow) for case in quick] + [(case, True) for case in slow]
    names = {FLOAT: "float", INT8: "int8", INT16: "int16"}
    params = [
        pytest.param(
            case, target, id=f"{case.name}-{names[target]}", marks=pytest.mark.slow if is_slow else ()
        )
        for case, is_slow in marked
        for target in targets
    ]
    return pytest.mark.parametrize(("case", "target"), params)

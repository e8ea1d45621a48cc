"""Exports, quantizes, lowers and runs a case, through our classes or through stock's."""

import operator
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace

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
from arm_passes.symbolic.ranges import added_guards, declare_ranges, export_guards, shape_env_of
from arm_passes.upstream.flatbuffer import read_blocks

FLOAT = "TOSA-1.1+FP+shape"
INT8 = "TOSA-1.1+INT+shape"
STOCK = SimpleNamespace(
    TOSAPartitioner=stock_partitioner.TOSAPartitioner, TOSAQuantizer=stock_quantizer.TOSAQuantizer
)


class NotExportable(Exception):
    """torch itself cannot export the case with its dynamic shapes."""


def export(case, module, static=False):
    inputs = case.inputs(case.example_sizes())
    if static:
        return torch.export.export(module, inputs)
    try:
        return torch.export.export(module, inputs, dynamic_shapes=case.dynamic_shapes())
    except UserError:
        # With named dimensions torch refuses each guard that it cannot prove, true ones too.
        shapes = tuple(
            {axis: torch.export.Dim.DYNAMIC(min=dim.min, max=dim.max) for axis, dim in dims.items()}
            for dims in case.dynamic_shapes()
        )
        return torch.export.export(module, inputs, dynamic_shapes=shapes)


def accepts(program, inputs):
    """Whether ``inputs`` meet the guards that export recorded."""
    values = (
        node.meta["val"] for node in program.graph.nodes if node.name in program.graph_signature.user_inputs
    )
    pairs = [
        pair
        for value, x in zip(values, inputs, strict=True)
        for pair in zip(value.shape, x.shape, strict=True)
    ]
    equations = [size.node.expr - actual for size, actual in pairs if isinstance(size, torch.SymInt)]
    solutions = sympy.solve(equations, dict=True)
    guards = export_guards(shape_env_of(program.graph_module))
    return bool(solutions) and all(guard.subs(solutions[0]) != sympy.false for guard in guards)


def quantize(program, target, samples, classes=arm_passes):
    quantizer = classes.TOSAQuantizer(TosaCompileSpec(target))
    quantizer.set_global(stock_quantizer.get_symmetric_quantization_config())
    prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
    for sample in samples:
        prepared(*sample)
    return convert_pt2e(prepared)


def prepare(case, target, classes=arm_passes, static=False):
    """The program to lower, the module that it must match, and the sizes to try."""
    torch.manual_seed(0)
    module = case.build().eval()
    sizes = [case.example_sizes()] if static else case.trial_sizes()
    try:
        program = export(case, module, static)
    except Exception as error:
        raise NotExportable from error
    if "INT" in target:
        module = quantize(program, target, [case.inputs(each) for each in sizes], classes)
        program = export(case, module, static)
    if not static and shape_env_of(program.graph_module).guards:
        sizes = [each for each in sizes if accepts(program, case.inputs(each))]
    return program, module, sizes


@dataclass
class Lowering:
    manager: object
    partitioner: object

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
            str(getattr(node.target, "_op", node.target))
            for node in self.program.graph.nodes
            if node.op == "call_function"
            and node.target is not operator.getitem
            and not isinstance(node.meta.get("val"), int | torch.SymInt)
            and not any(word in str(node.target) for word in ("quantize_per", "call_delegate"))
        ]

    def operator_counts(self):
        return Counter(each.name for tosa in self.tosa for each in read_blocks(tosa)[0].operators)


def lower(program, target, classes=arm_passes, **options):
    partitioner = classes.TOSAPartitioner(TosaCompileSpec(target), **options)
    config = EdgeCompileConfig(_check_ir_validity=False)
    return Lowering(
        to_edge_transform_and_lower(program, partitioner=[partitioner], compile_config=config), partitioner
    )


def tolerances(program):
    """For each output: 3 steps if it is quantized, otherwise 1e-3."""
    outputs = program.graph.output_node().args[0]
    return [3.001 * node.args[1] if "dequantize_per" in str(node.target) else 1e-3 for node in outputs]


def assert_matches(executor, lowering, program, module, inputs):
    with torch.no_grad():
        expected = pytree.tree_leaves(module(*inputs))
    actual = executor.run(lowering.program, inputs)
    shapes = [tuple(each.shape) for each in inputs]
    for got, wanted, tolerance in zip(actual, expected, tolerances(program), strict=True):
        rtol = 1e-5 if tolerance == 1e-3 else 0  # Sums that reach thousands round in float32.
        torch.testing.assert_close(got, wanted, atol=tolerance, rtol=rtol, msg=lambda m: f"at {shapes}: {m}")


def check(executor, case, target, classes=arm_passes, static=False):
    """Lowers once, and asserts that the result matches at every trial size and that no guard was added."""
    program, module, sizes = prepare(case, target, classes, static)
    shape_env = shape_env_of(program.graph_module)
    declare_ranges(shape_env, program.range_constraints)
    guards = len(shape_env.guards)
    lowering = lower(program, target, classes)
    assert added_guards(shape_env, guards) == []
    for each in sizes:
        assert_matches(executor, lowering, program, module, case.inputs(each))
    return lowering

"""Builds a model for an Ethos-U with the drop-in classes, and runs the command streams that it gets."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from executorch.backends.arm import quantizer as stock_quantizer
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import arm_passes
from arm_passes.running.eager import Interpreter
from arm_passes.running.ethos_u import run_delegate
from arm_passes.upstream.exir import memory_order
from arm_passes.upstream.hardware import recording_compilations
from arm_passes.verification.stepwise import InStep
from tests import harness, references

U55, U65, U85 = "ethos-u55-128", "ethos-u65-256", "ethos-u85-256"
_CONFIGS = {
    8: stock_quantizer.get_symmetric_quantization_config,
    16: stock_quantizer.get_symmetric_a16w8_quantization_config,
}


@dataclass
class Build(harness.Lowering):
    quantized: torch.nn.Module
    exported: torch.export.ExportedProgram
    compilations: dict

    @property
    def tosa(self):
        return [each.tosa for each in self.compilations.values()]

    @property
    def cycles(self):
        return sum(each.cycles for each in self.compilations.values())

    def runner(self, executor):
        """``executor``, with the same workers, running this build's delegates by their TOSA."""
        own = copy.copy(executor)
        own.tosa_of = lambda delegate: self.compilations[delegate].tosa
        return own


def quantize(model, inputs, target, bits=8, per_channel=True, **board):
    """Also asserts that preparing the model for quantization leaves its results as they were."""
    spec = EthosUCompileSpec(target, **board)
    quantizer = arm_passes.EthosUQuantizer(spec).set_global(_CONFIGS[bits](is_per_channel=per_channel))
    original = copy.deepcopy(model.eval())
    expected = references.run_in_turn(original, [inputs])
    prepared = prepare_pt2e(torch.export.export(model, inputs).module(check_guards=False), quantizer)
    references.assert_prepared(prepared, [inputs], expected, original)
    return convert_pt2e(prepared)


def lower(quantized, inputs, target, **board):
    spec = EthosUCompileSpec(target, **board)
    exported, partitioner = torch.export.export(quantized, inputs), arm_passes.EthosUPartitioner(spec)
    with recording_compilations("EthosU") as compilation_of:
        config = EdgeCompileConfig(_check_ir_validity=False)
        manager = to_edge_transform_and_lower(exported, partitioner=[partitioner], compile_config=config)
    made = Build(manager, partitioner, quantized, exported, {})
    made.compilations.update({each: compilation_of(each) for each in made.delegates})
    return made


def build(model, inputs, target, bits=8, **board):
    return lower(quantize(model, inputs, target, bits, **board), inputs, target, **board)


def _as_stored(tensor):
    return tensor.detach().permute(memory_order(tensor)).contiguous().numpy()


def assert_stream_is_right(call):
    """The delegate's bytes give what the reference model gave for its TOSA, bit for bit."""
    if call.outputs is None:
        return
    expected = list(map(_as_stored, call.outputs))
    types = [(each.shape, each.dtype) for each in expected]
    inputs = [each.contiguous().numpy() for each in call.inputs]
    actual = run_delegate(call.delegate.processed_bytes, {}, inputs, types)
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(got, wanted, f"output {index} of the command stream")


def _assert_close(made, actual, expected):
    for got, wanted, step in zip(actual, expected, references.output_steps(made.exported), strict=True):
        references.assert_close(got, wanted, step, "against the quantized model")


def assert_right(executor, made, inputs):
    """Each stream equals its TOSA, and the program is within 3 steps of the quantized model.

    Returns False if that holds only for each operator on its own: a later one can turn a step into many.
    """
    executor = made.runner(executor)
    actual = executor.call(made.program, references.copies(inputs), {}, assert_stream_is_right).outputs
    try:
        _assert_close(made, actual, *references.run_in_turn(made.quantized, [inputs]))
    except AssertionError:
        executor.run(made.program, references.copies(inputs), inner=(inner := []))
        with torch.no_grad():
            expected = Interpreter(made.quantized, hook := InStep(inner)).run_flat(*references.copies(inputs))
        assert not hook.stray, hook.stray
        _assert_close(made, actual, expected)
        return False
    return True


def check(executor, model, shape, target=U85, bits=8, memory_mode="Sram_Only"):
    """For a model of one input, which must be right with nothing on the CPU."""
    inputs = (torch.randn(shape, generator=torch.Generator().manual_seed(0)),)
    made = build(model, inputs, target, bits, memory_mode=memory_mode)
    assert made.cpu_targets == [], made.partitioner.cpu_operators
    assert_right(executor, made, inputs)
    return made

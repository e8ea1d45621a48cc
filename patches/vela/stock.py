"""Builds a model with stock ExecuTorch, and compares vela's command stream with the TOSA that it was given.

Nothing of arm_passes takes part in the build. Its interpreter stands in for a device.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import tosa_reference_model
from executorch.backends.arm import quantizer
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from arm_passes.running.ethos_u import FaultyStreamError, run_delegate

CONFIGS = {
    8: quantizer.get_symmetric_quantization_config,
    16: quantizer.get_symmetric_a16w8_quantization_config,
}


def lower(model, x, spec, bits):
    """The only delegate of the lowered model."""
    annotator = quantizer.EthosUQuantizer(spec).set_global(CONFIGS[bits](is_per_channel=True))
    prepared = prepare_pt2e(torch.export.export(model.eval(), (x,)).module(check_guards=False), annotator)
    prepared(x)
    lowered = to_edge_transform_and_lower(
        torch.export.export(convert_pt2e(prepared), (x,)),
        partitioner=[EthosUPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    ).exported_program()
    (call,) = (node for node in lowered.graph.nodes if "call_delegate" in str(node.target))
    return getattr(lowered.graph_module, call.args[0].target), [each.meta["val"] for each in call.args[1:]]


def assert_compiles_rightly(model, shape, target, bits=8, memory_mode="Sram_Only"):
    """Raises AssertionError if vela refuses the TOSA, or its stream is faulty or gives other values."""
    with tempfile.TemporaryDirectory() as folder:
        spec = EthosUCompileSpec(target, memory_mode=memory_mode).dump_intermediate_artifacts_to(folder)
        try:
            delegate, examples = lower(model, torch.randn(shape), spec, bits)
        except RuntimeError as error:
            if not list(Path(folder).glob("out.tosa")):
                raise
            raise AssertionError(f"vela refuses it: {error}") from error
        tosa = Path(folder, "out.tosa").read_bytes()
    ranges = [
        torch.iinfo(each.dtype) if each.element_size() < 4 else torch.iinfo(torch.uint8) for each in examples
    ]
    inputs = [
        torch.randint(limits.min, limits.max, each.shape, dtype=each.dtype).numpy()
        for each, limits in zip(examples, ranges, strict=True)
    ]
    expected, status = tosa_reference_model.run(tosa, inputs, tosa_level="NONE")
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise RuntimeError(f"the TOSA itself is {status}")
    try:
        actual = run_delegate(delegate.processed_bytes, {}, inputs)
    except FaultyStreamError as error:
        raise AssertionError(str(error)) from error
    assert len(actual) == len(expected), f"the stream has {len(actual)} outputs, and the TOSA {len(expected)}"
    for got, wanted in zip(actual, expected, strict=True):
        wrong = np.count_nonzero(got.ravel() != wanted.ravel())
        assert not wrong, f"{wrong} of {wanted.size} values differ from the TOSA reference model's"

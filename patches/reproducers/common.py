"""What the reproducers share. Like them, it uses stock ExecuTorch only.

A reproducer raises AssertionError while its fault is there, and ends quietly once it is fixed.
"""

import json
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import torch
import tosa_reference_model
from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.arm.tosa.specification import TosaLoweringContext, TosaSpecification
from executorch.exir import EdgeCompileConfig, to_edge, to_edge_transform_and_lower
from torch.export import Dim, export
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

DYNAMIC_IMAGE = ({2: Dim("height", min=8, max=32), 3: Dim("width", min=8, max=32)},)
DYNAMIC_SEQUENCE = ({1: Dim("length", min=2, max=32)},)


class Model(torch.nn.Module):
    """Computes `function(x, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function = function
        self.layers = torch.nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def quantize(model, x, spec, dynamic_shapes=None):
    quantizer = TOSAQuantizer(TosaCompileSpec(spec))
    quantizer.set_global(get_symmetric_quantization_config())
    observed = prepare_pt2e(export(model.eval(), (x,), dynamic_shapes=dynamic_shapes).module(), quantizer)
    observed(x)
    return convert_pt2e(observed)


def lower(model, x, spec, dynamic_shapes=None):
    """Return a module that runs the model's delegates on the TOSA reference model."""
    edge = to_edge_transform_and_lower(
        export(model, (x,), dynamic_shapes=dynamic_shapes),
        partitioner=[TOSAPartitioner(TosaCompileSpec(spec))],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    module = edge.exported_program().module(check_guards=False)
    calls = module.graph.find_nodes(
        op="call_function", target=torch.ops.higher_order.executorch_call_delegate
    )
    if not calls:
        raise RuntimeError("nothing was delegated")
    for call in calls:
        call.target = _run_delegate
    return torch.fx.Interpreter(module).run


def _run_delegate(delegate, *inputs):
    flatbuffer = bytes(delegate.processed_bytes)
    program = delegate.original_module
    placeholders = [
        node
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in program.graph_signature.user_inputs
    ]
    if any(isinstance(size, torch.SymInt) for node in placeholders for size in node.meta["val"].shape):
        shapes = {node.name: list(x.shape) for node, x in zip(placeholders, inputs, strict=True)}
        flatbuffer = _resolve_shapes(flatbuffer, shapes)
    outputs, status = tosa_reference_model.run(flatbuffer, [x.detach().contiguous().numpy() for x in inputs])
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise RuntimeError(f"the reference model refused the graph: {status}")
    return [torch.from_numpy(output) for output in outputs]


def _resolve_shapes(flatbuffer, shapes):
    packages = Path(sysconfig.get_path("platlib"))
    tool = packages / "tosa_tools/bin/infer_shapes"
    if not tool.exists():  # tosa-tools 2026.5
        tool = packages / "bin/infer_shapes"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.tosa").write_bytes(flatbuffer)
        case = folder / "test_case.json"
        case.write_text(json.dumps({"tosa_file": str(folder / "model.tosa"), "shapes": shapes}))
        subprocess.run([tool, case], check=True, stdout=subprocess.DEVNULL, timeout=60)
        return (folder / "resolved_model.tosa").read_bytes()


def assert_close(actual, expected, tolerance):
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    error = (actual - expected).abs().max().item()
    assert error <= tolerance, f"off by {error:.3g}, with a tolerance of {tolerance:.3g}"


def assert_same_quantized(actual, expected):
    """Allow two of the 255 steps that span the output."""
    assert_close(actual, expected, 2 * (expected.max() - expected.min()).item() / 255)


def edge_program(model, x, dynamic_shapes=None):
    config = EdgeCompileConfig(_check_ir_validity=False, preserve_ops=[torch.ops.aten.linear.default])
    return to_edge(
        export(model, (x,), dynamic_shapes=dynamic_shapes), compile_config=config
    ).exported_program()


def run_passes(module, *passes):
    """Return the graph module after the passes, each of which must find work."""
    user_input = module.graph.find_nodes(op="placeholder")[-1]
    spec = TosaSpecification.create_from_string("TOSA-1.1+FP+shape")
    with TosaLoweringContext(spec, user_input.meta["val"].fake_mode.shape_env):
        for arm_pass in passes:
            module, modified = arm_pass(module)
            if not modified:
                raise RuntimeError(f"{type(arm_pass).__name__} changed nothing")
    return module


def assert_no_raw_symints(module):
    module.graph.lint()
    for node in module.graph.nodes:
        leaves = torch.utils._pytree.tree_leaves((node.args, node.kwargs))
        raw = [leaf for leaf in leaves if isinstance(leaf, torch.SymInt)]
        assert not raw, f"{node.name} holds raw SymInts: {raw}"


def assert_runs_like(module, model, x):
    """Run the generated code, which takes the model's parameters before its input."""
    (actual,) = module(*model.parameters(), x)
    assert_close(actual, model(x), 1e-5)

"""``compile_buckets``: from a dynamic program to one ``.pte`` with a static method for each shape."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from arm_passes.buckets import sharing
from arm_passes.buckets.choice import ShapeSpec, covering, read_buckets
from arm_passes.buckets.cost import cost_of
from arm_passes.buckets.errors import BucketError
from arm_passes.buckets.manifest import Bucket, Manifest, Port, Quantization, manifest_path
from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model
from arm_passes.model.files import write_atomically
from arm_passes.model.graphs import dtype_name, is_dequantize, is_quantize, user_outputs
from arm_passes.model.lower import Method, lower
from arm_passes.model.quantize import quantize as quantized
from arm_passes.model.quantize import why_not_to_quantize
from arm_passes.model.samples import resized, to_sample
from arm_passes.model.shapes import Shapes, format_shapes
from arm_passes.model.sizes import user_placeholders
from arm_passes.model.target import Target
from arm_passes.upstream import hardware
from arm_passes.upstream.exir import copy_sharing_weights
from arm_passes.upstream.release import UnsupportedReleaseError


@dataclass(frozen=True)
class BucketedProgram:
    """The bytes of a ``.pte``, its manifest, and the ``methods`` by name as they were before serializing."""

    pte: bytes = field(repr=False)
    manifest: Manifest
    methods: dict[str, Method] = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program and, beside it, the manifest. Neither replaces a file until both are whole."""
        write_atomically({Path(path): self.pte, manifest_path(path): self.manifest.to_json().encode()})


def compile_buckets(
    program: ExportedProgram,
    compile_spec: Any,
    shapes: Iterable[ShapeSpec],
    *,
    calibration: Iterable[Any] | None = None,
    quantize: bool = False,
    quantizer: Any = None,
    allow_cpu: bool = False,
    share_weights: bool = True,
    progress: Callable[[str], None] = lambda activity: None,
) -> BucketedProgram:
    """Lowers a dynamic ``program`` to one static method for each of ``shapes``.

    A bucket is the shape of the only dynamic input, a shape for each input, or a dict from names to shapes.

    The program is quantized once, for all buckets: if the target runs no float, if ``quantize`` is set, or
    if a ``quantizer`` replaces the symmetric int8 default. ``calibration`` yields samples, each a tensor, a
    tuple or a dict, at any size in range; the program's example stands in if there are none.

    Raises ``UsageError`` for bad input, and ``BucketError`` if a bucket cannot be lowered or, unless
    ``allow_cpu`` is set, leaves an operator on the CPU. Nothing is run: ``arm_passes.verify`` does that.
    """
    if not isinstance(program, ExportedProgram):
        raise UsageError(f"the program must come from torch.export.export, not be a {type(program).__name__}")
    target, model = Target.of(compile_spec), Model(program)
    buckets = read_buckets(model, shapes)
    if why := why_not_to_quantize(program, target.spec, quantize or quantizer is not None):
        if quantizer is not None or calibration is not None:
            raise UsageError(f"calibration and quantizer would have no effect: the program {why}")
    else:
        progress("quantizing")
        samples = (
            to_sample(model, each, "") for each in ([model.example] if calibration is None else calibration)
        )
        model = quantized(model, target.quantizer(quantizer), covering(model, samples, buckets.values()))
    methods = []
    for name, bucket in buckets.items():
        progress(f"lowering {format_shapes(bucket)}")
        try:
            methods.append(lower_bucket(model, target, name, bucket))
        except (UnsupportedReleaseError, UsageError):
            raise
        except Exception as error:
            raise BucketError(f"cannot lower {format_shapes(bucket)}: {error}", bucket) from error
        if not allow_cpu:
            _require_delegated(methods[-1])
    return assemble(methods, target, share_weights)


def lower_bucket(model: Model, target: Target, name: str, shapes: Shapes) -> Method:
    """Exporting the dynamic model again turns each size that it reads into this bucket's constant."""
    if hardware.writes_data_files(target.compile_spec):
        raise UsageError("buckets make one .pte and share weights in it; drop external_block_placements")
    arguments = model.arguments(resized(model, model.example, shapes))
    return lower(
        torch.export.export(model.program.module(check_guards=False), *arguments), target, name, shapes
    )


def _require_delegated(method: Method) -> None:
    if left := method.cpu_operators:
        reasons = "; ".join(list(dict.fromkeys(f"{each.operator}: {each.reason}" for each in left))[:3])
        raise BucketError(
            f"at {format_shapes(method.shapes)}, {len(left)} of the operators would stay on the CPU, "
            f"which allow_cpu=True accepts. {reasons}",
            method.shapes,
        )


def _boundary(method: Method) -> tuple[dict[str, fx.Node], dict[str, fx.Node]]:
    """The nodes of the tensors that enter and leave a method, by name."""
    program = method.exported
    returned = user_outputs(program, program.graph.output_node().args[0])  # type: ignore[arg-type]
    tensors = [node for node in user_placeholders(program) if torch.is_tensor(node.meta.get("val"))]
    return dict(zip(method.shapes, tensors, strict=True)), {
        f"output_{index}": node
        for index, node in enumerate(returned)
        if isinstance(node, fx.Node) and torch.is_tensor(node.meta.get("val"))
    }


def _quantization(node: fx.Node) -> Quantization | None:
    """How an input is quantized as it enters, or an output was before it left; None unless in one way."""
    found = filter(is_quantize, node.users) if node.op == "placeholder" else filter(is_dequantize, [node])
    parameters: set[Any] = {each.args[1:6] for each in found if "per_tensor.default" in str(each.target)}
    if len(parameters) != 1:
        return None
    scale, zero_point, minimum, maximum, dtype = parameters.pop()
    return Quantization(dtype_name(dtype), scale, zero_point, minimum, maximum)


def _ports(nodes: dict[str, fx.Node]) -> tuple[Port, ...]:
    return tuple(
        Port(name, dtype_name(node.meta["val"].dtype), _quantization(node)) for name, node in nodes.items()
    )


def assemble(methods: Sequence[Method], target: Target, share_weights: bool = True) -> BucketedProgram:
    """Serializes lowered ``methods``, and leaves them as they are."""
    copies = {method.name: copy_sharing_weights(method.lowered) for method in methods}
    shared = sharing.share_weights(methods, copies) if share_weights else {}
    serialized = hardware.serialize(copies)
    plans = {plan.name: plan for plan in serialized.executorch_program.execution_plan}
    buckets = tuple(
        Bucket(
            method.name,
            method.shapes,
            {name: tuple(node.meta["val"].shape) for name, node in _boundary(method)[1].items()},
            cost_of(method, plans[method.name], shared.get(method.name, 0)),
        )
        for method in methods
    )
    pte, (inputs, outputs) = serialized.buffer, map(_ports, _boundary(methods[0]))
    manifest = Manifest(target.name, len(pte), hashlib.sha256(pte).hexdigest(), inputs, outputs, buckets)
    return BucketedProgram(pte, manifest, {method.name: method for method in methods})

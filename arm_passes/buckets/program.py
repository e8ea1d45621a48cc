"""``compile_buckets``: from a dynamic program to one ``.pte`` with a static method for each shape."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from arm_passes.buckets import sharing
from arm_passes.buckets.calibration import NEEDS_DATA, check_calibration_data
from arm_passes.buckets.choice import ShapeSpec, covering
from arm_passes.buckets.cost import cost_of
from arm_passes.buckets.errors import BucketError
from arm_passes.buckets.manifest import Bucket, Buffer, Manifest, manifest_path
from arm_passes.buckets.methods import BucketLowering, Packing
from arm_passes.buckets.outputs import write_program
from arm_passes.buckets.padding import check_padding
from arm_passes.buckets.parts import Part, convert_parts, export_parts
from arm_passes.buckets.ports import input_nodes, output_nodes, ports
from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model, Source, evaluating
from arm_passes.model.graphs import dtype_name, updated_buffers
from arm_passes.model.lower import Method
from arm_passes.model.quantize import prepare, why_not_to_quantize
from arm_passes.model.samples import to_sample
from arm_passes.model.shapes import format_shapes
from arm_passes.model.target import Target
from arm_passes.upstream.exir import copy_sharing_weights
from arm_passes.upstream.pte import serialize
from arm_passes.upstream.release import UnsupportedReleaseError

_FOR_SHARED_STATE = (
    "one buffer as planned memory 2 of every method, and all methods loaded before any is run, "
    "since loading one resets the state",
)


@dataclass(frozen=True)
class BucketedProgram:
    """The bytes of a ``.pte``, its manifest, and the ``methods`` by name as they were before serializing."""

    pte: bytes = field(repr=False)
    manifest: Manifest
    methods: dict[str, Method] = field(repr=False)

    def files(self, path: str | os.PathLike[str]) -> dict[Path, bytes]:
        return {Path(path): self.pte, manifest_path(path): self.manifest.to_json().encode()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program and, beside it, the manifest. Neither replaces a file until both are whole."""
        write_program(path, self.files(path))

    def only(self, method: str) -> "BucketedProgram":
        """A program of one bucket, with its own weights and state, for a runner that calls method 0."""
        state = tuple(replace(each, shared=False) for each in self.manifest.state)
        return _serialized([self.methods[method]], replace(self.manifest, state=state), Packing())


def compile_buckets(
    program: ExportedProgram | torch.nn.Module,
    compile_spec: Any,
    shapes: Iterable[ShapeSpec],
    *,
    calibration: Iterable[Any] | str | None = None,
    quantize: bool = False,
    quantizer: Any = None,
    allow_cpu: bool = False,
    share_weights: bool = False,
    integer_io: bool = False,
    share_state: bool = True,
    args: tuple = (),
    dynamic_shapes: Any = None,
    progress: Callable[[str], None] = lambda activity: None,
) -> BucketedProgram:
    """Lowers a dynamic ``program`` to one static method for each of ``shapes``.

    A bucket is the shape of the only dynamic input, a shape for each input, or a dict from names to shapes.
    A module comes with example ``args`` and ``dynamic_shapes``. If torch cannot export it with those, it is
    exported at each size.

    The program is quantized once, for all buckets: if the target runs no float, if ``quantize`` is set, or
    if a ``quantizer`` replaces the symmetric int8 default. ``calibration`` yields samples, each a tensor, a
    tuple or a dict, at any size in range; with "example" in their place, the example inputs are used.

    Raises ``UsageError`` for bad input, and ``BucketError`` if a bucket cannot be lowered or, unless
    ``allow_cpu`` is set, leaves an operator on the CPU. No delegate is run: ``arm_passes.verify`` does that.
    """
    if not isinstance(program, ExportedProgram) and not (isinstance(program, torch.nn.Module) and args):
        kind = type(program).__name__
        raise UsageError(
            f"the program must come from torch.export.export, or be a module with args, not be a {kind}"
        )
    target, packing = Target.of(compile_spec), Packing(share_weights, integer_io, share_state)
    with evaluating(program):
        specs = [shapes] if isinstance(shapes, (str, Mapping)) else list(shapes)
        model, parts = export_parts(Source(program, args, {}, dynamic_shapes), specs)
        buckets = [each for part in parts for each in part.buckets.values()]
        if why := why_not_to_quantize(
            parts[0].original.program, target.spec, quantize or quantizer is not None
        ):
            if quantizer is not None or calibration is not None:
                raise UsageError(f"calibration and quantizer would have no effect: the program {why}")
        else:
            progress("quantizing")
            if calibration is None:
                raise UsageError(NEEDS_DATA)
            kind = "example" if isinstance(calibration, str) else "data"
            samples = [
                to_sample(model, each, "") for each in ([model.example] if kind == "example" else calibration)
            ]
            check_calibration_data(model, samples)
            prepared = [prepare(each.original, target.quantizer(quantizer)) for each in parts]
            parts = convert_parts(parts, prepared, covering(model, samples, buckets))
        outline, methods = (
            replace(outline_of(model, parts, target, packing), calibration=None if why else kind),
            [],
        )
    for part in parts:
        lowering = BucketLowering(part.converted, target, packing, len(buckets))
        for name, bucket in part.buckets.items():
            progress(f"lowering {format_shapes(bucket)}")
            try:
                methods.append(lowering.method(name, bucket))
            except (UnsupportedReleaseError, UsageError):
                raise
            except Exception as error:
                raise BucketError(f"cannot lower {format_shapes(bucket)}: {error}", bucket) from error
            if not allow_cpu:
                _require_delegated(methods[-1])
    return assemble(methods, outline, packing)


def _require_delegated(method: Method) -> None:
    if left := method.cpu_operators:
        reasons = "; ".join(list(dict.fromkeys(f"{each.operator}: {each.reason}" for each in left))[:3])
        raise BucketError(
            f"at {format_shapes(method.shapes)}, {len(left)} of the operators would stay on the CPU, "
            f"which allow_cpu=True accepts. {reasons}",
            method.shapes,
        )


def outline_of(model: Model, parts: Sequence[Part], target: Target, packing: Packing) -> Manifest:
    """What a manifest can say before any bucket is lowered."""
    sides = set()
    for program in (each.converted.program for each in parts):
        inputs = dict(zip(model.space.dimensions, input_nodes(program), strict=True))
        sides.add((ports(inputs, packing.integer_io), ports(output_nodes(program), packing.integer_io)))
    if len(sides) > 1:
        raise BucketError("the buckets' exports differ in their outputs, or in how those are quantized")
    return Manifest(target.name, 0, "", *sides.pop(), (), **target.board, padding=check_padding(model, parts))  # type: ignore[arg-type]


def assemble(methods: Sequence[Method], outline: Manifest, packing: Packing) -> BucketedProgram:
    """Serializes lowered ``methods``, and leaves them as they are."""
    packing = replace(packing, share_state=packing.share_state and len(methods) > 1)
    buffers = {name: each for method in methods for name, each in updated_buffers(method.lowered).items()}
    state = (
        Buffer(name, dtype_name(each.dtype), tuple(each.shape), packing.share_state)
        for name, each in buffers.items()
    )
    return _serialized(methods, replace(outline, state=tuple(state)), packing)


def _serialized(methods: Sequence[Method], outline: Manifest, packing: Packing) -> BucketedProgram:
    copies = {method.name: copy_sharing_weights(method.lowered) for method in methods}
    shared = sharing.share_weights(methods, copies) if packing.share_weights else {}
    serialized = serialize(copies, packing.share_state)
    plans = {plan.name: plan for plan in serialized.executorch_program.execution_plan}
    buckets = tuple(
        Bucket(
            method.name,
            method.shapes,
            {
                name: tuple(map(int, node.meta["val"].shape))
                for name, node in output_nodes(method.lowered).items()
            },
            cost_of(method, plans[method.name], shared.get(method.name, 0)),
        )
        for method in methods
    )
    requires = sharing.REQUIREMENTS * any(shared.values()) + _FOR_SHARED_STATE * any(
        each.shared for each in outline.state
    )
    pte = serialized.buffer
    manifest = replace(
        outline,
        pte_bytes=len(pte),
        pte_sha256=hashlib.sha256(pte).hexdigest(),
        buckets=buckets,
        requires=requires,
    )
    return BucketedProgram(pte, manifest, {method.name: method for method in methods})

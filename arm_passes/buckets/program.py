"""``compile_buckets``: from a dynamic program to one ``.pte`` with a static method for each shape."""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from arm_passes.buckets import sharing
from arm_passes.buckets.cost import cost_of
from arm_passes.buckets.errors import BucketError, UsageError
from arm_passes.buckets.inputs import BucketInputs, ShapeSpec
from arm_passes.buckets.manifest import Bucket, Manifest, Port, format_shapes, manifest_path
from arm_passes.buckets.method import Method, lower_method, specialize
from arm_passes.buckets.quantize import boundary_quantization, dtype_name, is_quantized, quantize_module
from arm_passes.buckets.sizes import user_placeholders
from arm_passes.buckets.target import BucketTarget
from arm_passes.lowering.drop_in import corrected_class
from arm_passes.upstream import hardware, tools
from arm_passes.upstream.exir import copy_sharing_weights
from arm_passes.upstream.release import UnsupportedReleaseError

__all__ = ["BucketedProgram", "assemble", "compile_buckets"]


@dataclass(frozen=True)
class BucketedProgram:
    """The bytes of a ``.pte``, its manifest, and the ``methods`` by name as they were before serializing."""

    pte: bytes = field(repr=False)
    manifest: Manifest
    methods: dict[str, Method] = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program and, beside it, the manifest. Neither replaces a file until both are whole."""
        contents = {manifest_path(path): self.manifest.to_json().encode(), Path(path): self.pte}
        drafts = {each: each.resolve().with_name(f".buckets-{secrets.token_hex(4)}") for each in contents}
        try:
            for each, draft in drafts.items():
                if each.exists() and not each.is_file():
                    raise UsageError(f"cannot write {each}: it is not a regular file")
                with draft.open("xb") as file:
                    file.write(contents[each])
                    file.flush()
                    os.fsync(file.fileno())
            for each, draft in drafts.items():
                draft.replace(each.resolve())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from error
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)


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
    target, inputs = BucketTarget(compile_spec), BucketInputs(program, shapes)
    asked = quantize or quantizer is not None
    if is_quantized(program) or (compile_spec.tosa_spec.support_float() and not asked):
        if quantizer is not None or calibration is not None:
            why = "is quantized already" if is_quantized(program) else "stays float without quantize=True"
            raise UsageError(f"calibration and quantizer would have no effect: the program {why}")
        module = program.module(check_guards=False)
    else:
        progress("quantizing")
        samples = inputs.covering([inputs.example] if calibration is None else calibration)
        module = quantize_module(program, _quantizer(target, quantizer), map(inputs.arguments, samples))
    methods = []
    for name, bucket in inputs.buckets.items():
        progress(f"lowering {format_shapes(bucket)}")
        try:
            methods.append(lower_method(name, bucket, specialize(module, inputs, bucket), target))
        except UnsupportedReleaseError:
            raise
        except Exception as error:
            raise BucketError(f"cannot lower {format_shapes(bucket)}: {error}", bucket) from error
        if not allow_cpu:
            _require_delegated(methods[-1])
    return assemble(methods, target, share_weights)


def _quantizer(target: BucketTarget, given: Any) -> Any:
    if not target.compile_spec.tosa_spec.support_integer():
        raise UsageError(f"quantizing needs a target with INT, not {target.name}")
    kind: Any = type(given)
    if issubclass(kind, tools.stock_class("TOSA", "Quantizer")) and corrected_class(kind) is not kind:
        raise UsageError(
            f"the stock quantizer bakes one size into all buckets; use arm_passes.{target.family}Quantizer"
        )
    return target.quantizer() if given is None else given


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
    results = zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)  # type: ignore[arg-type]
    returned = [node for spec, node in results if spec.kind == OutputKind.USER_OUTPUT]
    tensors = [node for node in user_placeholders(program) if torch.is_tensor(node.meta.get("val"))]
    return dict(zip(method.shapes, tensors, strict=True)), {
        f"output_{index}": node
        for index, node in enumerate(returned)
        if isinstance(node, fx.Node) and torch.is_tensor(node.meta.get("val"))
    }


def _ports(nodes: dict[str, fx.Node]) -> tuple[Port, ...]:
    return tuple(
        Port(name, dtype_name(node.meta["val"].dtype), boundary_quantization(node))
        for name, node in nodes.items()
    )


def assemble(methods: Sequence[Method], target: BucketTarget, share_weights: bool = True) -> BucketedProgram:
    """Serializes lowered ``methods``, and leaves them as they are."""
    copies = {method.name: copy_sharing_weights(method.lowered) for method in methods}
    shared = sharing.share_weights(methods, copies) if share_weights else {}
    tools.register_quantized_operators()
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

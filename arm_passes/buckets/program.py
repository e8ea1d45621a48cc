"""Puts the lowered buckets into one ``.pte``, and describes it in a manifest."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from arm_passes.buckets import sharing
from arm_passes.buckets.cost import cost_of
from arm_passes.buckets.errors import BucketError
from arm_passes.buckets.firmware.feedback import check_feedback
from arm_passes.buckets.firmware.header import write_header
from arm_passes.buckets.firmware.state import integer_buffers
from arm_passes.buckets.manifest import Bucket, Buffer, Manifest, Port, manifest_path
from arm_passes.buckets.methods import Packing
from arm_passes.buckets.outputs import check_outputs, write_program
from arm_passes.buckets.padding import check_padding
from arm_passes.buckets.parts import Part
from arm_passes.buckets.ports import input_nodes, output_nodes, ports
from arm_passes.model.exported import Model
from arm_passes.model.graphs import dtype_name, updated_buffers
from arm_passes.model.lower import Method, delegates_of
from arm_passes.model.shapes import Shapes
from arm_passes.model.target import Target
from arm_passes.upstream import hardware
from arm_passes.upstream.exir import copy_sharing_weights
from arm_passes.upstream.pte import serialize

_FOR_SHARED_STATE = (
    "one buffer as planned memory 2 of every method, and all methods loaded before any is run, "
    "since loading one resets the state; in C++ that is Module(share_memory_arenas=true)",
)


@dataclass(frozen=True)
class BucketedProgram:
    """The bytes of a ``.pte``, its manifest, and the ``methods`` by name as they were before serializing.

    ``stored`` has the methods as the file holds them, which differ if they share their weights.
    """

    pte: bytes = field(repr=False)
    manifest: Manifest
    methods: dict[str, Method] = field(repr=False)
    stored: tuple[Method, ...] = field(repr=False)

    def files(self, path: str | os.PathLike[str]) -> dict[Path, bytes]:
        return {Path(path): self.pte, manifest_path(path): self.manifest.to_json().encode()}

    def header(self, name: str = "net") -> str:
        """A C header with the program and its manifest, whose identifiers start with ``name``."""
        return write_header(self.pte, self.manifest, name)

    def save(self, path: str | os.PathLike[str], header: str | os.PathLike[str] | None = None) -> None:
        """Writes the program, the manifest beside it, and a C ``header`` if one is named.

        None replaces a file until all are whole.
        """
        files = self.files(path)
        if header is not None:
            check_outputs([], path, [header])
            files[Path(header)] = self.header(Path(header).stem).encode()
        write_program(path, files)

    def only(self, method: str) -> "BucketedProgram":
        """A program of one bucket, with its own weights and state, for a runner that calls method 0."""
        state = tuple(replace(each, shared=False) for each in self.manifest.state)
        return _serialized([self.methods[method]], replace(self.manifest, state=state), Packing())


def outline_of(model: Model, parts: Sequence[Part], target: Target, packing: Packing) -> Manifest:
    """The parts of the manifest that are known before any bucket is lowered."""
    sides = set()
    for program in (each.converted.program for each in parts):
        inputs = dict(zip(model.space.dimensions, input_nodes(program), strict=True))
        sides.add((ports(inputs, packing.integer_io), ports(output_nodes(program), packing.integer_io)))
    if len(sides) > 1:
        raise BucketError("the buckets' exports differ in their outputs, or in how those are quantized")
    state = integer_buffers([each.converted.program for each in parts]) if packing.integer_io else ()
    feedback = {name: f"output_{index}" for name, index in model.feedback.items()}
    (inputs_of_all, outputs_of_all), padding = sides.pop(), check_padding(model, parts)
    known: dict[str, Any] = {"state": state, "feedback": feedback, "padding": padding, **target.board}
    outline = Manifest(target.name, 0, "", inputs_of_all, outputs_of_all, (), **known)
    check_feedback(outline)
    return outline


def assemble(methods: Sequence[Method], outline: Manifest, packing: Packing) -> BucketedProgram:
    """Serializes lowered ``methods``, and leaves them as they are."""
    buffers = {name: each for method in methods for name, each in updated_buffers(method.lowered).items()}
    integers = {each.name: each.quantization for each in outline.state}
    state = (
        Buffer(name, dtype_name(each.dtype), tuple(each.shape), packing.share_state, integers.get(name))
        for name, each in buffers.items()
    )
    return _serialized(methods, replace(outline, state=tuple(state)), packing)


def _stored_tensors(plan: Any, indices: Sequence[int], names: Sequence[str]) -> dict[str, tuple[int, Any]]:
    """The position and stored form of each named tensor. Among outputs, updated inputs come first."""
    values = (plan.values[index].val for index in indices)
    tensors = [(position, value) for position, value in enumerate(values) if hasattr(value, "dim_order")]
    return dict(zip(names, tensors[len(tensors) - len(names) :], strict=True))


def _placed(port: Port, stored: Sequence[dict[str, tuple[int, Any]]]) -> Port:
    """``port`` with its position, and a dim order that fits every bucket but for axes of size 1."""
    positions, tensors = zip(*(each[port.name] for each in stored), strict=True)

    def fits(order: Sequence[int], tensor: Any) -> bool:
        long = [axis for axis in tensor.dim_order if tensor.sizes[axis] != 1]
        return len(order) == len(tensor.sizes) and [axis for axis in order if axis in long] == long

    orders = (tuple(each.dim_order) for each in tensors)
    common = (order for order in orders if all(fits(order, each) for each in tensors))
    return replace(port, position=positions[0], dim_order=next(common, None))


def _field(stored: dict[str, tuple[int, Any]], name: str) -> Shapes:
    return {key: tuple(getattr(tensor, name)) for key, (_, tensor) in stored.items()}


def _serialized(methods: Sequence[Method], outline: Manifest, packing: Packing) -> BucketedProgram:
    stored, shared = sharing.with_one_block(methods) if packing.share_weights else (list(methods), {})
    copies = {method.name: copy_sharing_weights(method.lowered) for method in stored}
    if any(shared.values()):
        sharing.store_once(stored, copies)
    serialized = serialize(copies, packing.share_state)
    by_name = {plan.name: plan for plan in serialized.executorch_program.execution_plan}
    plans = [by_name[method.name] for method in methods]
    inputs = [_stored_tensors(plan, plan.inputs, [each.name for each in outline.inputs]) for plan in plans]
    outputs = [_stored_tensors(plan, plan.outputs, [each.name for each in outline.outputs]) for plan in plans]
    buckets = tuple(
        Bucket(
            method.name,
            method.shapes,
            _field(given, "sizes"),
            cost_of(method, plan, shared.get(method.name, 0)),
            _field(taken, "dim_order"),
            _field(given, "dim_order"),
            tuple(plan.non_const_buffer_sizes[1:]),  # The first entry is reserved.
            next(map(hardware.strategy_of, delegates_of(method.lowered)), None),
        )
        for method, plan, taken, given in zip(methods, plans, inputs, outputs, strict=True)
    )
    kernels = sorted(
        {f"{each.name}.{each.overload}".rstrip(".") for plan in plans for each in plan.operators}
    )
    requires: tuple[str, ...] = (f"the CPU kernels {', '.join(kernels)}",) if kernels else ()
    if any(shared.values()):
        requires += sharing.REQUIREMENTS
    if any(each.shared for each in outline.state):
        requires += _FOR_SHARED_STATE
    pte = serialized.buffer
    manifest = replace(
        outline,
        pte_bytes=len(pte),
        pte_sha256=hashlib.sha256(pte).hexdigest(),
        inputs=tuple(_placed(each, inputs) for each in outline.inputs),
        outputs=tuple(_placed(each, outputs) for each in outline.outputs),
        buckets=buckets,
        requires=requires,
        kernels=tuple(kernels),
    )
    check_feedback(manifest)
    return BucketedProgram(pte, manifest, {method.name: method for method in methods}, tuple(stored))

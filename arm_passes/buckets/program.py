"""Puts the lowered buckets into one ``.pte``, and describes it in a manifest."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from arm_passes.buckets import sharing
from arm_passes.buckets.cost import cost_of
from arm_passes.buckets.errors import BucketError
from arm_passes.buckets.manifest import Bucket, Buffer, Manifest, manifest_path
from arm_passes.buckets.methods import Packing
from arm_passes.buckets.outputs import write_program
from arm_passes.buckets.padding import check_padding
from arm_passes.buckets.parts import Part
from arm_passes.buckets.ports import input_nodes, output_nodes, ports
from arm_passes.model.exported import Model
from arm_passes.model.graphs import dtype_name, updated_buffers
from arm_passes.model.lower import Method
from arm_passes.model.target import Target
from arm_passes.upstream.exir import copy_sharing_weights
from arm_passes.upstream.pte import serialize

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


def outline_of(model: Model, parts: Sequence[Part], target: Target, packing: Packing) -> Manifest:
    """The parts of the manifest that are known before any bucket is lowered."""
    sides = set()
    for program in (each.converted.program for each in parts):
        inputs = dict(zip(model.space.dimensions, input_nodes(program), strict=True))
        sides.add((ports(inputs, packing.integer_io), ports(output_nodes(program), packing.integer_io)))
    if len(sides) > 1:
        raise BucketError("the buckets' exports differ in their outputs, or in how those are quantized")
    return Manifest(target.name, 0, "", *sides.pop(), (), **target.board, padding=check_padding(model, parts))  # type: ignore[arg-type]


def assemble(methods: Sequence[Method], outline: Manifest, packing: Packing) -> BucketedProgram:
    """Serializes lowered ``methods``, and leaves them as they are."""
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
    requires: tuple[str, ...] = sharing.REQUIREMENTS if any(shared.values()) else ()
    if any(each.shared for each in outline.state):
        requires += _FOR_SHARED_STATE
    pte = serialized.buffer
    manifest = replace(
        outline,
        pte_bytes=len(pte),
        pte_sha256=hashlib.sha256(pte).hexdigest(),
        buckets=buckets,
        requires=requires,
    )
    return BucketedProgram(pte, manifest, {method.name: method for method in methods})

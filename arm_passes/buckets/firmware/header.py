"""One C header with a program and all that its manifest says. docs/firmware.md describes it."""

import math
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

import torch

from arm_passes.buckets.firmware.c_source import Arrays, braced, byte_rows, identifier, real, string
from arm_passes.buckets.manifest import Bucket, Manifest, Padding, Port
from arm_passes.model.shapes import Shapes
from arm_passes.upstream.pte import scalar_type_of

_END_OF_C = "#endif  // ARM_PASSES_PICK_H\n"
_OF_A_PORT = ("", "_MAX_BYTES", "_SCALE", "_ZERO_POINT")

_FUNCTIONS = """\
// Each of these is the function of that name in the first part of this header, for this model.
static inline const arm_passes_bucket* {net}_pick(const int32_t* const* sizes) {{
  return arm_passes_pick(&{net}_model, sizes);
}}

static inline void {net}_pad(
    const arm_passes_bucket* bucket, const int32_t* const* sizes, size_t input, const void* data,
    void* padded) {{
  arm_passes_pad(&{net}_model, bucket, sizes, input, data, padded);
}}

static inline size_t {net}_crop(
    const arm_passes_bucket* bucket, const int32_t* const* sizes, size_t output, const void* padded,
    void* cropped, int32_t* cropped_sizes) {{
  return arm_passes_crop(&{net}_model, bucket, sizes, output, padded, cropped, cropped_sizes);
}}

static inline int32_t {net}_quantize(size_t input, float real) {{
  return arm_passes_quantize(&{net}_model.inputs[input], real);
}}

static inline float {net}_dequantize(size_t output, int32_t integer) {{
  return arm_passes_dequantize(&{net}_model.outputs[output], integer);
}}
"""

_PROGRAM = """\
// Define {NET}_PROGRAM_ATTRIBUTES first to choose the program's section. It must keep an alignment of 16.
#ifndef {NET}_PROGRAM_ATTRIBUTES
#define {NET}_PROGRAM_ATTRIBUTES __attribute__((aligned(16), unused))
#endif
static const uint8_t {net}_program[{NET}_PROGRAM_BYTES] {NET}_PROGRAM_ATTRIBUTES = {{"""


def prefix_for(name: str) -> str:
    """What the header's names start with: ``wake_word`` for ``Wake-Word``."""
    prefix = identifier(name).lower()
    return (
        prefix if prefix[:1].isalpha() and not prefix.startswith("arm_passes") else f"net_{prefix}".strip("_")
    )


def _dtype(port: Port) -> torch.dtype:
    return getattr(torch, port.dtype)


def _bytes(port: Port, shape: Sequence[int]) -> int:
    return math.prod(shape) * _dtype(port).itemsize


def _element(port: Port, value: float) -> list[int]:
    """The bytes of the real ``value`` as the methods take it."""
    if port.integers:
        tensor = port.integers.quantize(torch.tensor([value], dtype=torch.float32))
    else:
        tensor = torch.empty(1, dtype=_dtype(port)).fill_(value)
    return tensor.view(torch.uint8).tolist()


class _Tables:
    """The initializers of the structures that pick.h declares, with their fields in its order."""

    def __init__(self, manifest: Manifest, arrays: Arrays) -> None:
        self._manifest, self._array = manifest, arrays
        padding = manifest.padding
        self._padding = padding if padding and padding.unchanged and padding.derived else Padding(False)
        self._inputs = [port.name for port in manifest.inputs]
        self._outputs = [port.name for port in manifest.outputs]

    def _port(self, port: Port, is_input: bool) -> str:
        q, name, padding = port.integers, port.name, self._padding
        scaling: list[Any] = [False, real(1), real(1), 0, 0, 0]
        if q:
            scaling = [True, real(q.scale), real(1 / q.scale), q.zero_point, q.minimum, q.maximum]
        as_input: list[Any] = [-1, "NULL", "NULL", "NULL", "NULL"]
        if is_input:
            source = self._manifest.feedback.get(name)
            as_input = [
                self._outputs.index(source) if source else -1,
                self._array("int32_t", padding.smallest.get(name, ())),
                self._array("int32_t", padding.steps.get(name, ())),
                self._array("uint8_t", _element(port, padding.values.get(name, 0))),
                self._array("uint8_t", _element(port, padding.masks.get(name, 0))),
            ]
        kind = scalar_type_of(_dtype(port)), _dtype(port).itemsize
        return braced([string(name), port.position, *kind, *scaling, *as_input])

    def _tensors(self, ports: Sequence[Port], shapes: Shapes, orders: Shapes) -> str:
        def tensor(port: Port) -> str:
            shape = shapes[port.name]
            tables = self._array("int32_t", shape), self._array("uint8_t", orders[port.name])
            return braced([len(shape), *tables, _bytes(port, shape)])

        return self._array("arm_passes_tensor", map(tensor, ports))

    def _bucket(self, bucket: Bucket) -> str:
        inputs = self._tensors(self._manifest.inputs, bucket.inputs, bucket.input_dim_orders)
        outputs = self._tensors(self._manifest.outputs, bucket.outputs, bucket.output_dim_orders)
        planned = len(bucket.planned_buffers), self._array("size_t", bucket.planned_buffers)
        scratch = bucket.cost.scratch_bytes, bucket.cost.fast_scratch_bytes or 0
        return braced([string(bucket.method), inputs, outputs, *planned, *scratch])

    def _ties(self) -> Iterator[str]:
        for (first, first_axis), *others in self._padding.tied:
            for name, axis in others:
                yield braced([self._inputs.index(first), first_axis, self._inputs.index(name), axis])

    def _crops(self) -> Iterator[str]:
        for crop in self._padding.crops:
            axes = (
                self._outputs.index(crop.output),
                crop.axis,
                self._inputs.index(crop.input),
                crop.input_axis,
            )
            yield braced([*axes, crop.scale, crop.offset, crop.divisor, crop.multiple, crop.extra])

    def model(self) -> str:
        tables = [
            ("arm_passes_port", [self._port(each, True) for each in self._manifest.inputs]),
            ("arm_passes_port", [self._port(each, False) for each in self._manifest.outputs]),
            ("arm_passes_bucket", list(map(self._bucket, self._manifest.buckets))),
            ("arm_passes_tie", list(self._ties())),
            ("arm_passes_crop_rule", list(self._crops())),
        ]
        counts = [len(rows) for _, rows in tables]
        return braced([*counts, *(self._array(*each) for each in tables), self._padding.unchanged])


def _constants(manifest: Manifest) -> dict[str, Any]:
    """The macros, by their names without the prefix."""
    buckets = manifest.buckets
    planned_count = max(len(each.planned_buffers) for each in buckets)
    constants: dict[str, Any] = {
        "TARGET": string(manifest.target),
        "PROGRAM_BYTES": manifest.pte_bytes,
        "PROGRAM_SHA256": string(manifest.pte_sha256),
        "KERNELS": string(",".join(manifest.kernels or ())),
        "BUCKETS": len(buckets),
        "INPUTS": len(manifest.inputs),
        "OUTPUTS": len(manifest.outputs),
        "MAX_RANK": max(1, *(len(s) for b in buckets for s in (*b.inputs.values(), *b.outputs.values()))),
        "SCRATCH_BYTES": max(each.cost.scratch_bytes for each in buckets),
        "FAST_SCRATCH_BYTES": max(each.cost.fast_scratch_bytes or 0 for each in buckets),
        "PLANNED_BUFFERS": planned_count,
    }
    for index in range(planned_count):
        sizes = (size for each in buckets for size in each.planned_buffers[index : index + 1])
        constants[f"PLANNED_{index}_BYTES"] = max(sizes)
    for side, ports in (("inputs", manifest.inputs), ("outputs", manifest.outputs)):
        for index, port in enumerate(ports):
            stem = identifier(f"input_{port.name}" if side == "inputs" else port.name).upper()
            while any(stem + suffix in constants for suffix in _OF_A_PORT):  # Such as "x" and "X".
                stem += f"_{index}"
            values = [index, max(_bytes(port, getattr(each, side)[port.name]) for each in buckets)]
            if q := port.integers:
                constants |= {stem + "_SCALE": real(q.scale), stem + "_ZERO_POINT": f"({q.zero_point})"}
            constants |= {stem + suffix: value for suffix, value in zip(_OF_A_PORT, values, strict=False)}
    return constants


def write_header(pte: bytes, manifest: Manifest, name: str) -> str:
    """The text of a header whose names start with ``name``, as far as C allows."""
    net = prefix_for(name)
    names, arrays = {"net": net, "NET": net.upper()}, Arrays(net)
    model = _Tables(manifest, arrays).model()
    shared, end, _ = resources.files("arm_passes.buckets").joinpath("pick.h").read_text().partition(_END_OF_C)
    guard = f"ARM_PASSES_MODEL_{net.upper()}_H"
    parts = [
        f"// Written by arm_passes. Do not edit it: build it again.\n#ifndef {guard}\n#define {guard}",
        shared[shared.index("#ifndef") :] + end.rstrip(),
        "\n".join(f"#define {net.upper()}_{key} {value}" for key, value in _constants(manifest).items()),
        "\n".join([*arrays.lines, f"static const arm_passes_model {net}_model = {model};"]),
        _FUNCTIONS.format(**names).rstrip(),
        "\n".join([_PROGRAM.format(**names), byte_rows(pte), "};"]),
        f"#endif  // {guard}\n",
    ]
    return "\n\n".join(parts)

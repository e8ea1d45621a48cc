"""The manifest of a bucketed program, and the choice of a method. Loads without torch."""

import hashlib
import json
import math
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from arm_passes.buckets.errors import ManifestError, NoBucketError
from arm_passes.model.shapes import Shapes, format_shapes

FORMAT = "arm-passes-buckets"
VERSION = 1


def manifest_path(pte: str | os.PathLike[str]) -> Path:
    """Where the manifest of a program lies: ``net.buckets.json`` for ``net.pte``."""
    return Path(pte).with_name(f"{Path(pte).name.removesuffix('.pte')}.buckets.json")


@dataclass(frozen=True)
class Quantization:
    """``real = (integer - zero_point) * scale``, with the integer from ``minimum`` to ``maximum``."""

    dtype: str
    scale: float
    zero_point: int
    minimum: int
    maximum: int

    def __post_init__(self) -> None:
        if (
            type(self.scale) is bool
            or not isinstance(self.scale, int | float)
            or not 0 < self.scale < math.inf
        ):
            raise ValueError(f"a scale must be a finite number above zero, not {self.scale!r}")
        if any(type(each) is not int for each in (self.zero_point, self.minimum, self.maximum)):
            raise ValueError("a zero point, a minimum and a maximum must be integers")

    def quantize(self, real: Any) -> Any:
        """The integers for a float tensor, as ExecuTorch's kernel rounds them."""
        import torch

        steps = (real * (1 / self.scale)).round() + self.zero_point
        return steps.clamp(self.minimum, self.maximum).to(getattr(torch, self.dtype))

    def dequantize(self, integers: Any) -> Any:
        return (integers.float() - self.zero_point) * self.scale


@dataclass(frozen=True)
class Port:
    """An input or output tensor. Its ``dtype`` and ``quantization`` are the same in every bucket.

    ``position`` is its place among a method's inputs or outputs. ``dim_order`` has its axes as they lie in
    memory, from the outermost; it is None if the buckets differ in that. Earlier releases wrote neither.
    """

    name: str
    dtype: str
    quantization: Quantization | None
    position: int | None = None
    dim_order: tuple[int, ...] | None = None

    @property
    def integers(self) -> Quantization | None:
        """``quantization`` if the methods exchange this tensor as quantized integers; None if as float."""
        return self.quantization if self.quantization and self.quantization.dtype == self.dtype else None


@dataclass(frozen=True)
class Cost:
    """The memory and the cycles that one bucket needs. docs/memory.md explains each figure."""

    flash_bytes: int
    shared_bytes: int
    scratch_bytes: int
    planned_bytes: int
    fast_scratch_bytes: int | None = None
    cycles: int | None = None


@dataclass(frozen=True)
class Bucket:
    """One static method, and the shapes and dim orders of its tensors by name.

    ``planned_buffers`` has the size of each of ExecuTorch's planned buffers. ``optimise`` is vela's strategy,
    if one was chosen.
    """

    method: str
    inputs: Shapes
    outputs: Shapes
    cost: Cost
    input_dim_orders: Shapes = field(default_factory=dict)
    output_dim_orders: Shapes = field(default_factory=dict)
    planned_buffers: tuple[int, ...] = ()
    optimise: str | None = None


@dataclass(frozen=True)
class Buffer:
    """A buffer that the methods update. The file holds its initial value.

    It has a ``quantization`` if it is kept in integers that stand for the model's floats.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    shared: bool
    quantization: Quantization | None = None


@dataclass(frozen=True)
class Crop:
    """An output's size on ``axis`` is ``(scale * n + offset) // divisor * multiple + extra``.

    ``n`` is the size of ``input`` on ``input_axis``, before padding.
    """

    output: str
    axis: int
    input: str
    input_axis: int
    scale: int
    offset: int
    divisor: int
    multiple: int = 1
    extra: int = 0

    def size(self, n: int) -> int:
        return (self.scale * n + self.offset) // self.divisor * self.multiple + self.extra


@dataclass(frozen=True)
class Padding:
    """Whether results are ``unchanged`` when inputs are padded at their ends, or the ``reason`` why not.

    ``smallest`` has the least shape of each input, and ``values`` what it is padded with. ``masks`` has the
    value that keeps a position, for each input that is a mask. Axes that are ``tied`` have one size.
    Sizes grow from the smallest in ``steps``. ``derived`` is true if all this was derived from the model's
    graph, and false in a stored manifest whose padding was only tried on some inputs.
    """

    unchanged: bool
    reason: str = ""
    smallest: Shapes = field(default_factory=dict)
    values: dict[str, float] = field(default_factory=dict)
    masks: dict[str, float] = field(default_factory=dict)
    tied: tuple[tuple[tuple[str, int], ...], ...] = ()
    crops: tuple[Crop, ...] = ()
    steps: Shapes = field(default_factory=dict)
    derived: bool = False


def _read_padding(entry: dict[str, Any] | None) -> Padding | None:
    if (stored := _read_record(Padding, entry)) is None:
        return None
    return replace(
        stored,
        smallest={name: _shape_of(each) for name, each in stored.smallest.items()},
        tied=tuple(tuple(map(tuple, each)) for each in stored.tied),
        crops=tuple(_read_record(Crop, each) for each in stored.crops),
        steps={name: _shape_of(each) for name, each in stored.steps.items()},
    )


def _shape_of(value: Any) -> tuple[int, ...]:
    shape = getattr(value, "shape", value)
    if not isinstance(shape, (tuple, list)) or not all(hasattr(size, "__index__") for size in shape):
        raise TypeError(f"an input must be a tensor, an array or a shape, not this {type(value).__name__}")
    return tuple(map(int, shape))


def _dim_order_of(value: Any) -> tuple[int, ...]:
    if sorted(order := _shape_of(value)) != list(range(len(order))):
        raise ValueError(f"a dim order must hold each axis once, unlike {value}")
    return order


def _read_port(entry: dict[str, Any]) -> Port:
    order = None if entry.get("dim_order") is None else _dim_order_of(entry["dim_order"])
    quantization = _read_record(Quantization, entry["quantization"])
    return _read_record(Port, {**entry, "quantization": quantization, "dim_order": order})


def _read_buffer(entry: dict[str, Any]) -> Buffer:
    quantization = _read_record(Quantization, entry.get("quantization"))
    return _read_record(Buffer, {**entry, "shape": _shape_of(entry["shape"]), "quantization": quantization})


def _read_bucket(entry: dict[str, Any], ports: tuple[Port, ...]) -> Bucket:
    inputs = {port.name: _shape_of(entry["inputs"][port.name]) for port in ports}
    outputs = {name: _shape_of(shape) for name, shape in entry["outputs"].items()}
    cost = _read_record(Cost, entry["cost"])
    read = {"inputs": inputs, "outputs": outputs, "cost": cost}
    for key in ("input_dim_orders", "output_dim_orders"):
        read[key] = {name: _dim_order_of(order) for name, order in entry.get(key, {}).items()}
    return _read_record(Bucket, {**entry, **read, "planned_buffers": tuple(entry.get("planned_buffers", ()))})


def _read_record(kind: Any, entry: dict[str, Any] | None) -> Any:
    """Skips keys that a later release added. A field that an earlier one did not write gets its default."""
    if entry is None:
        return None
    return kind(**{name: value for name, value in entry.items() if name in kind.__dataclass_fields__})


@dataclass(frozen=True)
class Manifest:
    """Which method takes which shapes. ``pte_sha256`` ties it to one program.

    ``calibration`` says what the program was calibrated on: "data", or only the model's "example". It is None
    for a program that arm_passes did not quantize, and in manifests of earlier releases.

    ``kernels`` names the CPU kernels that the runtime must have; it is None in manifests of earlier releases.
    ``feedback`` has the output that the caller copies into each input for the next call.
    """

    target: str
    pte_bytes: int
    pte_sha256: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    buckets: tuple[Bucket, ...]
    memory_mode: str | None = None
    system_config: str | None = None
    state: tuple[Buffer, ...] = ()
    requires: tuple[str, ...] = ()
    padding: Padding | None = None
    calibration: str | None = None
    kernels: tuple[str, ...] | None = None
    feedback: dict[str, str] = field(default_factory=dict)

    @property
    def shares_state(self) -> bool:
        """Whether all methods work on one state."""
        return any(each.shared for each in self.state)

    def pick(self, /, *inputs: Any, **named: Any) -> Bucket:
        """The bucket with exactly the shapes of all tensor inputs, given as tensors, arrays or shapes.

        Raises ``NoBucketError`` rather than choose a larger one: padding an input changes the result.
        """
        names = [port.name for port in self.inputs]
        given = [*names[: len(inputs)], *named]
        if len(inputs) > len(names) or sorted(given) != sorted(names):
            raise TypeError(f"give each of the program's tensor inputs once: {', '.join(names)}")
        shapes = dict(zip(given, map(_shape_of, (*inputs, *named.values())), strict=True))
        for bucket in self.buckets:
            if bucket.inputs == shapes:
                return bucket
        known = "; ".join(format_shapes(bucket.inputs) for bucket in self.buckets)
        raise NoBucketError(
            f"no bucket takes {format_shapes(shapes)}; the buckets are {known}. "
            "Inputs are never padded here, since that can change results: resize the input, add a bucket, "
            "or use a Runner."
        )

    @property
    def saved_bytes(self) -> int:
        """The bytes that sharing weights between the buckets has saved."""
        return sum(bucket.cost.shared_bytes for bucket in self.buckets)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, source: str = "the manifest") -> "Manifest":
        """``source`` names ``text`` in errors."""
        try:
            entry = json.loads(text)
            if not isinstance(entry, dict) or entry.get("format") != FORMAT:
                raise ManifestError(f"{source} is not in the format {FORMAT}")
            if entry["version"] != VERSION:
                raise ManifestError(f"{source} has version {entry['version']}; this release reads {VERSION}")
            inputs, outputs = (tuple(map(_read_port, entry[side])) for side in ("inputs", "outputs"))
            buckets = tuple(_read_bucket(each, inputs) for each in entry["buckets"])
            state = tuple(map(_read_buffer, entry.get("state", ())))
            read: dict[str, Any] = {"inputs": inputs, "outputs": outputs, "buckets": buckets, "state": state}
            if entry.get("kernels") is not None:
                read["kernels"] = tuple(entry["kernels"])
            for name, output in entry.get("feedback", {}).items():
                if name not in buckets[0].inputs or output not in buckets[0].outputs:
                    raise ValueError(f"the feedback {name}={output} names no input and output")
            requires, padding = tuple(entry.get("requires", ())), _read_padding(entry.get("padding"))
            return _read_record(cls, {**entry, **read, "requires": requires, "padding": padding})
        except ManifestError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ManifestError(f"{source} is damaged: {type(error).__name__}: {error}") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Manifest":
        """Reads a ``.json`` manifest; or, given a program, the manifest beside it, which must be its own."""
        if Path(path).suffix.lower() == ".json":
            return cls.from_json(Path(path).read_bytes(), str(path))
        manifest = cls.load(manifest_path(path))
        if manifest.pte_sha256 != hashlib.sha256(Path(path).read_bytes()).hexdigest():
            raise ManifestError(f"{manifest_path(path)} was written for another program than {path}")
        return manifest

"""The exported models behind the methods: one for all of them, or one for each bucket."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from arm_passes.buckets.choice import ShapeSpec, read_buckets
from arm_passes.buckets.per_size import calibrated_as_one, export_at
from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model, Source, export_model, stand_in
from arm_passes.model.quantize import calibrate, convert
from arm_passes.model.samples import resized
from arm_passes.model.shapes import Shapes


@dataclass(frozen=True)
class Part:
    """One export: the float model, its quantized form, and the buckets that it serves (none if dynamic)."""

    original: Model
    converted: Model
    buckets: dict[str, Shapes]

    def takes(self, shapes: Shapes) -> bool:
        return not self.buckets or shapes in self.buckets.values()


def export_parts(source: Source, specs: Sequence[ShapeSpec] | None) -> tuple[Model, list[Part]]:
    """The model with its declared ranges, and the parts. ``specs`` are the buckets, if any are wanted."""
    may_split = bool(
        specs and any(specs) and source.dynamic_shapes and isinstance(source.model, torch.nn.Module)
    )
    try:
        model = export_model(source)
        return model, [Part(model, model, {} if specs is None else read_buckets(model, specs))]
    except Exception as error:
        if not may_split:
            raise
        # Under Dim.AUTO the export succeeds with a fixed size, and it is read_buckets that fails.
        failure = error
    try:
        whole = stand_in(source)
    except Exception:
        raise failure from None
    buckets = read_buckets(whole, specs or ())
    if isinstance(failure, UsageError) and not whole.runs(whole.example):
        raise failure
    models = {name: export_at(source, whole, shapes) for name, shapes in buckets.items()}
    return whole, [Part(each, each, {name: buckets[name]}) for name, each in models.items()]


def convert_parts(
    parts: Sequence[Part],
    prepared: Sequence[fx.GraphModule],
    calibration: Iterable[Sequence[Any]],
    feedback: Mapping[str, int],
) -> list[Part]:
    """Calibrates once for all. A static part gets each sample cropped or repeated to its size."""
    positions = {parts[0].original.space.names.index(name): index for name, index in feedback.items()}
    with calibrated_as_one(prepared, positions):
        samples = calibration if len(parts) == 1 else list(calibration)
        for part, graph in zip(parts, prepared, strict=True):
            model = part.original
            fixed = None if model.space.ranges else model.space.shapes({})
            calibrate(model, graph, (resized(model, each, fixed) if fixed else each for each in samples))
    converted = convert([each.original for each in parts], prepared)
    return [Part(each.original, model, each.buckets) for each, model in zip(parts, converted, strict=True)]

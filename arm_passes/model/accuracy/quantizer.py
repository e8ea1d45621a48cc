"""The quantizer for 16-bit activations and 8-bit weights."""

import dataclasses
import functools
from typing import Any

import torch
from torch import fx
from torchao.quantization.pt2e import MinMaxObserver, PerChannelMinMaxObserver
from torchao.quantization.pt2e.quantizer import (
    QuantizationAnnotation,
    QuantizationSpec,
    SharedQuantizationSpec,
)
from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY

from arm_passes.model.accuracy.ranges import LEAST_STEP, RangeObserver
from arm_passes.passes.accuracy.embeddings import reads_8_bits
from arm_passes.passes.base.nodes import first_input
from arm_passes.passes.pipeline import When
from arm_passes.upstream import tools

_TABLE = QuantizationSpec(torch.int8, MinMaxObserver, -127, 127, torch.per_tensor_symmetric)


def _configuration() -> Any:
    """Arm's, with other observers. Its own clip outliers, and have a smallest step that wastes range."""
    config = tools.int16_configuration()
    activation = dataclasses.replace(
        config.input_activation, observer_or_fake_quant_ctr=RangeObserver.with_args(eps=LEAST_STEP)
    )
    weight = dataclasses.replace(
        config.weight, observer_or_fake_quant_ctr=PerChannelMinMaxObserver.with_args(eps=LEAST_STEP)
    )
    return dataclasses.replace(
        config, input_activation=activation, output_activation=activation, weight=weight
    )


class SixteenBits:
    """What the recipe adds to one of our quantizers."""

    facts = When.SIXTEEN_BITS

    def annotate(self, model: fx.GraphModule) -> Any:
        annotated = super().annotate(model)  # type: ignore[misc]
        for node in filter(reads_8_bits, model.graph.nodes):
            table = first_input(node)
            table.meta.pop(Q_ANNOTATION_KEY, None)
            node.meta[Q_ANNOTATION_KEY] = QuantizationAnnotation(
                {table: _TABLE}, SharedQuantizationSpec((table, node)), _annotated=True
            )
        return annotated


@functools.cache
def _with_recipe(kind: type) -> type:
    return type(kind)(kind.__name__, (SixteenBits, kind), {"__module__": __name__})  # type: ignore[misc]


def sixteen_bit_quantizer(kind: type, compile_spec: Any) -> Any:
    """A configured instance of ``kind``, which is one of our quantizer classes."""
    return _with_recipe(kind)(compile_spec).set_global(_configuration())

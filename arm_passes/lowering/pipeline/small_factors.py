"""Lets a constant factor have a quantization step as small as it needs.

Arm's observers have a smallest step: 2**-16 in 8 bits, and 2**-12 in 16. A mean is a sum times ``1 / n``, and
with those steps the mean of a 224 x 224 image would be 23% too small in 8 bits, and 0 in 16.
"""

import copy
import dataclasses
import functools
import math
from typing import Any

from torch.fx import GraphModule
from torchao.quantization.pt2e.quantizer import QuantizationSpec
from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY

from arm_passes.passes.base.known_values import KnownValues
from arm_passes.passes.base.nodes import aten, shape_of

_LEAST_STEP = 2.0**-48


def _with_least_step(spec: Any) -> Any:
    if not isinstance(spec, QuantizationSpec) or not hasattr(spec.observer_or_fake_quant_ctr, "p"):
        return spec  # A plain class of observer has float32's own smallest step.
    # Not with_args(): torchao cannot prepare a model with two of those around one observer.
    observer: Any = copy.copy(spec.observer_or_fake_quant_ctr)
    observer.p = functools.partial(observer.p, eps=_LEAST_STEP)
    return dataclasses.replace(spec, observer_or_fake_quant_ctr=observer)


def refine_small_factors(model: GraphModule) -> None:
    """Edits the annotations of each product with one known number."""
    known = KnownValues(model)
    for node in model.graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        specs = getattr(node.meta.get(Q_ANNOTATION_KEY), "input_qspec_map", {})
        for factor in [each for each in specs if each in known and math.prod(shape_of(each)) == 1]:
            if not known[factor].item():  # Zero is exact, and has no range of its own.
                continue
            specs[factor] = _with_least_step(specs[factor])
            if annotation := factor.meta.get(Q_ANNOTATION_KEY):
                annotation.output_qspec = _with_least_step(annotation.output_qspec)

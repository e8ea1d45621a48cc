"""Runs buckets beside their references."""

import torch
from torch.utils import _pytree as pytree

from arm_passes.running.reference import Executor


def run_tosa(result, inputs):
    """The outputs of the bucket for ``inputs``, from the TOSA that the target's compiler was given."""
    method = result.methods[result.manifest.pick(*inputs).method]
    with Executor(tosa_of=lambda delegate: method.delegates[delegate].tosa) as executor:
        return executor.run(method.lowered, inputs)


def run_quantized(result, inputs):
    method = result.methods[result.manifest.pick(*inputs).method]
    return pytree.tree_leaves(method.exported.module()(*inputs))


def steps(result, actual, expected):
    """The largest distance, in steps of the scales that the manifest gives."""
    triples = zip(result.manifest.outputs, actual, pytree.tree_leaves(expected), strict=True)
    with torch.no_grad():
        return max(round(float((a - b).abs().max()) / port.quantization.scale) for port, a, b in triples)

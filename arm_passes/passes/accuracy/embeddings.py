"""``embedding(table, ids)``
-> ``(table / peaks)[ids] * peaks[ids]``, with one peak for each row, where 8 bits then lose little

An embedding is often the largest tensor of a model, and 16-bit activations would double its size. A look-up
has one scale for its whole table, so the peaks give each row a scale of its own. The quantizer stores the
marked table in 8 bits.
"""

import math

import torch
from torch.fx import Node

from arm_passes.passes.accuracy.attributes import add_parameter, constant_of
from arm_passes.passes.base.nodes import aten, shape_of
from arm_passes.passes.base.rewrite import Builder, Respelling
from arm_passes.upstream.torch_private import real_tensors

_READS_8_BITS = "arm_passes_reads_8_bits"
_LEAST_SQNR = 40  # dB. A linear's weights have about as much.
_LEAST_WIDTH = 8  # In a narrower table, the peaks take much of what is saved.


def reads_8_bits(node: Node) -> bool:
    """Whether ``node`` is a look-up whose table is to be stored in 8 bits."""
    return node.target is aten.index_select.default and _READS_8_BITS in node.meta.get("custom", {})


def _loses_little(rows: torch.Tensor) -> bool:
    """For rows whose peak is 1. Each counts the same, since a norm is likely to follow."""
    noise = (rows * 127).round_().div_(127).sub_(rows).square_().sum(1)
    return bool((noise / rows.square().sum(1)).nanmean() <= 10 ** (-_LEAST_SQNR / 10))


class ScaleEmbeddingRowsPass(Respelling):
    """Leaves a table that would lose too much as it is, to be stored in 16 bits."""

    targets = (aten.embedding.default,)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        table, ids = constant_of(node.args[0]), node.args[1]
        if table is None or table.dtype != torch.float32 or table.shape[1] < _LEAST_WIDTH:
            return None
        with real_tensors():
            peaks = table.abs().amax(1, keepdim=True)
            rows = table / peaks.where(peaks > 0, 1)
            if not (peaks.isfinite().all() and _loses_little(rows)):
                return None
        flat = build.view(ids, [math.prod(shape_of(ids))])  # type: ignore[arg-type]
        picked, scales = (
            build(aten.index_select.default, add_parameter(build, name, values), 0, flat)
            for name, values in (("embedding_rows", rows), ("embedding_peaks", peaks))
        )
        picked.meta["custom"] = {**picked.meta.get("custom", {}), _READS_8_BITS: True}
        return build.view(build(aten.mul.Tensor, picked, scales), shape_of(node))

"""Kinds of ``Case`` with other inputs or other declared ranges, and shapes that several tests use."""

import torch
from torch.export import Dim

from tests.corpus import SEQ, Case, One, T

ROW, FROM_ONE = (1, "t", 4), {"t": (1, 16)}
SIGNAL, FRAMES = (1, 2, "t"), {"t": (12, 40)}
LARGE = {"h": (8, 300), "w": (8, 280)}


class Unbounded(Case):
    """Each dynamic axis is ``Dim.AUTO``, with no maximum."""

    def dynamic_shapes(self):
        return tuple({i: Dim.AUTO for i, e in enumerate(s) if not isinstance(e, int)} for s in self.shapes)


def unbounded(function):
    """``function`` of a sequence whose length has no maximum."""
    return Unbounded("unbounded", lambda: One(function), (SEQ,), T)


class Loose(Case):
    """Each dynamic axis is ``Dim.DYNAMIC``. torch refuses a named ``Dim`` for a size that it rounds."""

    def dynamic_shapes(self):
        return tuple(
            {axis: Dim.DYNAMIC(min=dim.min, max=dim.max) for axis, dim in dims.items()}
            for dims in super().dynamic_shapes()
        )


class Half(Case):
    """fp16 inputs close to ``shift``."""

    def inputs(self, sizes):
        return tuple(((x - self.shift) * 0.01 + self.shift).half() for x in super().inputs(sizes))


class Tokens(Case):
    """Token ids in int64, as a tokenizer gives them."""

    def inputs(self, sizes):
        return tuple(x.long() if i in self.vocab else x for i, x in enumerate(super().inputs(sizes)))


class ChannelsLast(Case):
    def inputs(self, sizes):
        return tuple(x.contiguous(memory_format=torch.channels_last) for x in super().inputs(sizes))

"""``SLICE``, read by an operator that would misread it
-> the same with a copy between them

Vela 5.2.0 has a slice's reader take a window of the whole tensor. When it later splits or rewrites that
reader, several kinds of operator lose the window, or the padding around it.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input
from arm_passes.passes.ethos_u.copies.copying import CopyOperands, is_reshaped_reduction
from arm_passes.passes.ethos_u.vela_graph import (
    CONVOLUTIONS,
    POOLS,
    absorbed_pad,
    axis_of,
    divides_apart,
    is_in_blocks,
    is_reshape,
    is_u85,
    kind_of,
    listed,
    multiplies_depth,
    readers_of,
    sizes_of,
    source_of,
    squeezed,
    window_of,
)


def _is_prefix(cut: Node) -> bool:
    """Whether the slice is the start of its tensor's memory, so that it is right without its window."""
    whole = squeezed(first_input(cut))
    return not any(listed(cut.args[1])) and sizes_of(cut)[len(sizes_of(cut)) - len(whole) + 1 :] == whole[1:]


def _loses_padding(node: Node, cut: Node) -> bool:
    window = window_of(node)
    pad = listed(explicit.args[1])[2:6] if (explicit := absorbed_pad(node)) else window.pad
    is_split = is_in_blocks(node) or divides_apart(node)
    if pad[0] or pad[2]:
        return is_split or sizes_of(node)[0] > 1 or multiplies_depth(node)
    is_cropped = sizes_of(cut)[-3:-1] != sizes_of(first_input(cut))[-3:-1]
    is_moved = any(listed(cut.args[1])[-3:-1])
    return is_split and ((max(window.dilation) > 1 and is_moved) or (is_cropped and any(pad)))


def _moves_transposed_convolution(node: Node, cut: Node) -> bool:
    """The U85 loses the window's place. The U55 pads its input, unless the kernel has one tap."""
    if is_u85():
        return any(listed(cut.args[1]))
    return sizes_of(node.args[1])[1:3] != [1, 1]  # type: ignore[arg-type]


def _loses_axis(reshape: Node, cut: Node) -> bool:
    """The reader keeps its axis and its other operands, while the window comes at the slice's rank."""
    if squeezed(reshape) != squeezed(cut):
        return False
    if max(len(sizes_of(each)) for each in (cut, reshape)) > 4:
        return True
    return any(kind_of(each).startswith(("REDUCE", "ARGMAX", "REVERSE")) for each in _past_rescales(reshape))


def _past_rescales(node: Node) -> list[Node]:
    readers = readers_of(node)
    return readers + [
        each for reader in readers if kind_of(reader) == "RESCALE" for each in readers_of(reader)
    ]


def _sums_at_another_rank(node: Node) -> bool:
    """Vela drops a batch of 1 from a sum, but not from its window. With a zero point, the U55 convolves."""
    if kind_of(node) != "REDUCE_SUM":
        return False
    terms, rank = source_of(first_input(node)), len(sizes_of(node))
    is_convolved = not is_u85() and kind_of(terms) == "RESCALE" and terms.args[3] != 0
    return not is_convolved and axis_of(node) == rank - 1 and len(squeezed(first_input(node))) <= 3 < rank


def _reduces_the_whole(node: Node, cut: Node) -> bool:
    whole, from_end = first_input(cut), axis_of(node) - len(sizes_of(first_input(node)))
    if kind_of(node) == "REDUCE_MIN" and not is_u85():  # A subtraction reads the slice.
        return False
    is_lost = is_reshaped_reduction(node) or len(squeezed(whole)) > 3
    if sizes_of(cut)[from_end:][0] != sizes_of(whole)[from_end:][0]:
        return is_lost or not is_u85()
    return (is_lost and not _is_prefix(cut)) or (kind_of(node) == "ARGMAX" and len(sizes_of(cut)) > 3)


def _gains_the_shape_of(node: Node, cut: Node) -> bool:
    """Vela gives an operator on the last axis one more axis, of 1. Then it fits a slice of one channel."""
    if not (is_reshaped_reduction(node) or kind_of(node) == "REVERSE"):
        return False
    return sizes_of(cut)[-2:] == [sizes_of(first_input(node))[axis_of(node)], 1]


class CopySlicesPass(CopyOperands):
    """Runs after every pass that slices."""

    def needs_copy(self, operand: Node, reader: Node) -> bool:
        cut, kind = source_of(operand), kind_of(reader)
        if kind_of(cut) != "SLICE":
            return False
        if squeezed(cut) != squeezed(operand):
            return _gains_the_shape_of(reader, cut)
        if is_reshape(reader):
            return _loses_axis(reader, cut)
        if kind in CONVOLUTIONS + POOLS:
            return _loses_padding(reader, cut)
        if kind == "PAD":
            return any(absorbed_pad(each) and _loses_padding(each, cut) for each in readers_of(reader))
        if kind in ("RESCALE", "REDUCE_SUM"):
            return any(map(_sums_at_another_rank, readers_of(reader) if kind == "RESCALE" else [reader]))
        if kind.startswith(("REDUCE", "ARGMAX")):
            return _reduces_the_whole(reader, cut)
        if kind == "MATMUL":
            return not is_u85() and reader.args[0] is operand and not _is_prefix(cut)
        if kind == "TRANSPOSE":
            return not is_u85() and "MATMUL" in map(kind_of, readers_of(reader)) and not _is_prefix(cut)
        if kind == "CONV3D":
            return not _is_prefix(cut)
        return kind == "TRANSPOSE_CONV2D" and _moves_transposed_convolution(reader, cut)

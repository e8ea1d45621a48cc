"""Gives all Ethos-U delegates of a program one block of constants, in which equal ones are stored once.

Each bucket has a few constants of its own, such as a mask or the 1/N of a mean, so whole blocks seldom agree.
VGF and TOSA keep their constants inside each delegate, and have no way to refer to others.
"""

import bisect
import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence

from torch.export import ExportedProgram

from arm_passes.buckets.firmware.relocation import Operation, relocated, trace
from arm_passes.model.lower import Method, delegates_of
from arm_passes.running.ethos_u import FaultyStreamError, UnsupportedStreamError
from arm_passes.upstream import hardware
from arm_passes.upstream.exir import copy_sharing_weights

REQUIREMENTS = (
    "to be of ExecuTorch 1.5 or later",
    "a data loader that borrows the program's memory, such as BufferDataLoader; with MmapDataLoader or "
    "FileDataLoader the shared weights are freed before they are used",
)
_WORTHWHILE_BYTES = 512  # Sharing a block costs about 256 bytes for its key and alignment.
_ALIGNMENT = 16


def _spans(traced: Sequence[Operation]) -> list[tuple[int, int]]:
    """The aligned ranges that are read, in order. Those that overlap are one."""
    spans: list[tuple[int, int]] = []
    for start, end in sorted({(read.start, read.end) for each in traced for read in each.reads}):
        start, end = start - start % _ALIGNMENT, end + -end % _ALIGNMENT
        if spans and start < spans[-1][1]:
            start, earlier_end = spans.pop()
            end = max(end, earlier_end)
        spans.append((start, end))
    return spans


class _Pool:
    """The one block of constants."""

    def __init__(self) -> None:
        self.data = bytearray()

    def _find(self, piece: bytes, guess: int, end: int) -> int:
        """Buckets store their weights in much the same order, so the search starts at ``guess``."""
        for start in (guess, 0):
            at = self.data.find(piece, start, end)
            while at > 0 and at % _ALIGNMENT:
                at = self.data.find(piece, at + -at % _ALIGNMENT, end)
            if at >= 0:
                return at
        return -1

    def add(self, payload: bytes, constants: bytes, traced: list[Operation]) -> tuple[bytes, int]:
        """The commands for this block, and how many bytes of ``constants`` it held already."""
        spans, known, guess, found = _spans(traced), len(self.data), 0, 0
        shifts = []
        for start, end in spans:
            piece = constants[start:end].ljust(end - start, b"\0")
            if (at := self._find(piece, guess, known)) >= 0:
                guess, found = at + len(piece), found + len(piece)
            else:
                at = len(self.data)
                self.data += piece
            shifts.append(at - start)
        starts = [start for start, _ in spans]
        return relocated(payload, traced, lambda old: old + shifts[bisect.bisect(starts, old) - 1]), found


def with_one_block(methods: Sequence[Method]) -> tuple[list[Method], dict[str, int]]:
    """Copies of ``methods`` whose delegates have equal constants, and the bytes that this saves for each."""
    pool, commands, saved = _Pool(), {}, {method.name: 0 for method in methods}
    for method in methods if hardware.CAN_SHARE_WEIGHTS else ():
        for delegate, own in ((key, each) for key, each in method.delegates.items() if each.weights):
            payload, constants = hardware.commands_of(delegate), own.weights or b""
            try:
                traced = trace(payload, constants, own.scratch_bytes or 0, own.fast_scratch_bytes or 0)
            except (FaultyStreamError, UnsupportedStreamError) as error:
                logging.getLogger(__name__).info("%s keeps its own weights, after %r", method.name, error)
                continue
            commands[delegate], found = pool.add(payload, constants, traced)
            saved[method.name] += found
    if sum(saved.values()) < _WORTHWHILE_BYTES:
        return list(methods), dict.fromkeys(saved, 0)
    copies, block = [], bytes(pool.data)
    for method in methods:
        lowered, delegates = copy_sharing_weights(method.lowered), {}
        for delegate, (original, own) in zip(delegates_of(lowered), method.delegates.items(), strict=True):
            if original in commands:
                hardware.replace_stream(delegate, commands[original], block)
            delegates[delegate] = dataclasses.replace(own, weights=block) if original in commands else own
        copies.append(dataclasses.replace(method, lowered=lowered, delegates=delegates))
    return copies, saved


def store_once(methods: Sequence[Method], copies: dict[str, ExportedProgram]) -> None:
    """Moves each block that several delegates have into the named data of ``copies`` of the methods."""
    uses = Counter(each.weights for method in methods for each in method.delegates.values())
    for method in methods:
        for delegate, own in zip(delegates_of(copies[method.name]), method.delegates.values(), strict=True):
            if own.weights and uses[own.weights] > 1:
                hardware.move_weights_to_named_data(delegate)

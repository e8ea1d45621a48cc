"""Stores weights once where vela encoded them to the same bytes for several buckets.

A command stream addresses its weights by offset in one block, so only whole blocks can be shared. VGF and
TOSA keep their constants inside each delegate, and have no way to refer to others.
"""

from collections import Counter
from collections.abc import Sequence

from torch.export import ExportedProgram

from arm_passes.model.lower import Method, delegates_of
from arm_passes.upstream import hardware

REQUIREMENTS = (
    "to be of ExecuTorch 1.5 or later",
    "a data loader that borrows the program's memory, such as BufferDataLoader; with MmapDataLoader or "
    "FileDataLoader the shared weights are freed before they are used",
)
_WORTHWHILE_BYTES = 512  # Sharing a block costs about 256 bytes for its key and alignment.


def share_weights(methods: Sequence[Method], copies: dict[str, ExportedProgram]) -> dict[str, int]:
    """Shares weights among ``copies`` of the lowered methods. Returns the bytes saved for each method."""
    saved = dict.fromkeys(copies, 0)
    uses = Counter(each.weights for method in methods for each in method.delegates.values())
    stored = set()
    for method in methods if hardware.CAN_SHARE_WEIGHTS else ():
        pairs = zip(delegates_of(copies[method.name]), method.delegates.values(), strict=True)
        for delegate, compilation in pairs:
            weights = compilation.weights or b""
            if uses[weights] > 1 and len(weights) >= _WORTHWHILE_BYTES:
                hardware.move_weights_to_named_data(delegate)
                saved[method.name] += len(weights) if weights in stored else 0
                stored.add(weights)
    return saved

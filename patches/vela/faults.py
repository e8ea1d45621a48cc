"""Usage: python -m patches.vela.faults [NAME ...]

One small program for each fault of vela 5.2.0, named after the file of its workaround. Each is built with
stock ExecuTorch. The exit status is 1 while one of them shows its fault.
"""

import contextlib
import io
import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from patches.vela.stock import assert_compiles_rightly

U55, U65, U85 = "ethos-u55-128", "ethos-u65-512", "ethos-u85-256"


class Model(nn.Module):
    """Computes ``function(x, *layers)``."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


class Program(NamedTuple):
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    target: str = U85
    bits: int = 8
    memory_mode: str = "Sram_Only"

    def model(self):
        torch.manual_seed(0)
        return self.make()

    def reproduce(self):
        assert_compiles_rightly(self.model(), *self[1:])


def of(function, *layers):
    """``layers`` are functions that make them."""
    return lambda: Model(function, *(make() for make in layers))


def dense_block(channels):
    return of(
        lambda x, conv: torch.cat([x, conv(x).clamp(-0.5, 0.5)], 1), lambda: nn.Conv2d(16, channels, 3, 1, 1)
    )


FAULTS = {
    "fused_slices": Program(lambda: nn.Conv2d(4, 4, 3, padding=1, groups=2), (2, 4, 8, 8)),
    "fused_concats": Program(of(lambda x: torch.cat([x, x.amax(2, True)], 2)), (4, 10, 10)),
    "transposed_weights": Program(dense_block(32), (1, 16, 14, 14)),
    "dilated_rows": Program(lambda: nn.Conv2d(16, 24, 3, 1, (0, 1), (4, 1)), (1, 16, 9, 4)),
    "fused_activations": Program(of(lambda x: x.tanh().flip(1).clamp(-0.2, 0.4).sum(0)), (4, 6, 8)),
    "misplaced_tables": Program(
        of(lambda x: (x.transpose(1, 2).tanh(), x.amax(1))), (4, 6, 8), "ethos-u55-32"
    ),
    "u55_rescales": Program(of(lambda x: x[:, 1:] - x[:, :-1]), (1, 6, 8), U55),
    "shared_rescales": Program(of(lambda x: (y := x + x * x)[:, :4] * y[:, 4:]), (2, 8, 6), U55, 16),
    "widened_results": Program(
        of(lambda x: F.max_pool2d((y := F.max_pool2d(x, 2, 2)) + y, 2, 2)), (1, 4, 6, 8), U85, 16
    ),
    "reshaped_operands": Program(of(lambda x: x.amin(1)), (4, 6, 8), U55),
    "short_buffers": Program(of(lambda x: x.sum(1, True).amax(2, True)), (13, 11, 4), U65),
    "lost_outputs": Program(
        of(lambda x, conv: (y := conv(x), F.max_pool2d(y, 2, 2)), lambda: nn.Conv2d(2, 4, 3)), (1, 2, 8, 8)
    ),
    "returned_inputs": Program(of(lambda x: x.chunk(1)[0]), (2, 4)),
    "kept_sums": Program(
        lambda: nn.Conv2d(1, 40, (1, 3), (4, 2), (0, 1)), (1, 1, 13, 140), memory_mode="Shared_Sram"
    ),
    "cached_biases": Program(lambda: nn.Conv3d(4, 4, 1, (2, 1, 2), groups=4), (2, 4, 3, 7, 7)),
    "wide_padding": Program(lambda: nn.Conv1d(2, 2, 3, padding=128), (1, 2, 300)),
    "cropped_transposed_convs": Program(
        lambda: nn.ConvTranspose2d(1, 1, 3, 3, (1, 0), (2, 1)), (1, 1, 1, 13)
    ),
    "gapped_transposed_convs": Program(lambda: nn.ConvTranspose2d(64, 1, 1, (1, 9)), (1, 64, 1, 40)),
    "large_average_pools": Program(lambda: nn.AvgPool2d(9, 1, 4, count_include_pad=False), (2, 2, 10, 10)),
    "long_dilations": Program(lambda: nn.Conv1d(1, 1, 3, 2, 0, 2), (1, 1, 70_001)),
    "long_gathers": Program(of(lambda x: x[:5].index_select(0, (x[:, 0] > 0).int())), (70_000, 2)),
    "long_sums": Program(of(lambda x: (x + 1).sum(1)), (1, 70_000)),
    "leading_scalars": Program(of(lambda x: x[:1, :, :1, :1].abs() * x), (6, 1, 10, 8, 1), U55),
    "transposed_constants": Program(
        of(lambda x, pool: pool((y := pool(x)) + torch.full_like(y, 0.5)), lambda: nn.MaxPool2d(2)),
        (3, 2, 8, 48),
    ),
    "wide_copies": Program(of(lambda x: torch.cat([(y := x.int()), y], 1)), (1, 40_000), U55),
    "ethos_u_waits": Program(
        of(
            lambda x, conv: conv(F.max_pool2d(x, (1, 2), (1, 2))),
            lambda: nn.Conv2d(16, 32, (1, 5), 2, (0, 2)),
        ),
        (2, 16, 1, 16),
        memory_mode="Shared_Sram",
    ),
    "refusals": Program(lambda: nn.Conv2d(4, 4, 2, 4, groups=4), (1, 4, 10, 10), U55),
}


def main(names):
    if unknown := [name for name in names if name not in FAULTS]:
        sys.exit(f"unknown fault {unknown[0]!r}; choose from {', '.join(FAULTS)}")
    status = 0
    for name in names or FAULTS:
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # Vela prints a summary of each network.
                FAULTS[name].reproduce()
            print(f"{name}: right")
        except AssertionError as error:
            print(f"{name}: {error}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

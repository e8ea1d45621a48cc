"""What vela would refuse stays on the CPU, with the reason."""

import pytest
from torch import nn

from patches.vela.faults import FAULTS, U55, Program


def test_the_reproducer(declined):
    declined("no depthwise convolution with a stride above 3", FAULTS["refusals"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reason", "program"),
    [
        (
            "no 16-bit transposed convolution",
            Program(lambda: nn.ConvTranspose2d(2, 2, 2, 2), (1, 2, 4, 4), U55, 16),
        ),
        ("no 3-D convolution", Program(lambda: nn.Conv3d(2, 2, (2, 1, 1)), (1, 2, 4, 4, 4), U55)),
        ("no pool of more than", Program(lambda: nn.MaxPool2d((1, 2)), (1, 65_537, 1, 2))),
    ],
    ids=["transposed", "conv3d", "pool"],
)
def test_others(declined, reason, program):
    declined(reason, program)

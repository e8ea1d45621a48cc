"""What the workarounds for vela cost a network that vela compiles rightly without them."""

import itertools
from collections.abc import Sequence
from unittest import mock

import torch

from arm_passes.passes.pipeline import TABLE, Stage
from arm_passes.running.ethos_u import FaultyStreamError
from arm_passes.running.reference import Executor
from arm_passes.verification.report.console import muted
from benchmarks.zoo.run import ZOO
from tests import streams

_NETWORKS = "mobilenet_v2", "mobilenet_v3", "efficientnet", "resnet", "densenet", "shufflenet_v2", "ghostnet"
_NETWORKS += "lraspp", "retinanet", "vision_transformer"
_WITHOUT = [
    row
    for row in TABLE[Stage.BACKEND]
    if not (row.ours and ".ethos_u." in row.ours.__module__) or row.ours.__module__.endswith(".refusals")
]


def _cycles(executor: Executor, name: str, target: str) -> int | None:
    """At batch 1. None if the command stream is wrong."""
    torch.manual_seed(0)
    case = ZOO[name]
    model, inputs = case.build(), case.inputs(case.example_sizes() | {"b": 1})
    with muted():
        made = streams.build(model, inputs, target)
    try:
        streams.assert_right(executor, made, inputs)
    except (AssertionError, FaultyStreamError):
        return None
    return made.cycles


def report(names: Sequence[str] = _NETWORKS) -> None:
    """Networks from the zoo, at a fixed size."""
    with Executor() as executor:
        for name, target in itertools.product(names, (streams.U85, streams.U55)):
            ours = _cycles(executor, name, target)
            with mock.patch.dict(TABLE, {Stage.BACKEND: _WITHOUT}):
                plain = _cycles(executor, name, target)
            assert ours, f"{name} on {target} is wrong"
            print(
                f"{name} on {target}:",
                f"cycles {ours / plain:.3f}" if plain else "wrong without them",
                flush=True,
            )

"""Generated graphs as command streams. `make test-ethos-u` runs hundreds of them."""

import random

import torch

from tests import streams
from tests.generated.graphs import draw_graph, seeds
from tests.generated.reducing import as_module, reducing

_SIZES = {"u85": (128, 256, 256, 512, 1024, 2048), "u55": (32, 64, 128, 128, 256), "u65": (256, 512)}


def draw_target(seed):
    """The NPU, the bits of an activation and the memory mode."""
    draw = random.Random(f"target {seed}")
    family = draw.choice(["u85"] * 5 + ["u55"] * 4 + ["u65"])
    modes = (
        ["Sram_Only", "Shared_Sram"] if family == "u55" else ["Sram_Only", "Shared_Sram", "Dedicated_Sram"]
    )
    return f"ethos-{family}-{draw.choice(_SIZES[family])}", draw.choice([8, 8, 8, 16]), draw.choice(modes)


def pytest_generate_tests(metafunc):
    metafunc.parametrize(
        "seed", seeds(metafunc.config), ids=lambda seed: f"{seed}-{draw_target(seed)[0][6:9]}"
    )


def test_generated_graph(executor, quick_observers, tally, seed):
    graph, (target, bits, memory_mode) = draw_graph(seed), draw_target(seed)
    print(graph, target, bits, memory_mode)

    def check(model, inputs):
        made = streams.build(model, inputs, target, bits, memory_mode=memory_mode)
        return made, streams.assert_right(executor, made, inputs)

    def export():
        return torch.export.export(graph.module(), graph.inputs())

    with reducing(export, [graph.inputs()], lambda program, inputs: check(as_module(program), inputs)):
        made, is_within_3_steps = check(graph.module(), graph.inputs())
    if not is_within_3_steps:
        tally("rounding adds up past 3 steps, and each operator is right")
    assert all(each.reason for each in made.partitioner.cpu_operators)
    if failed := [each for each in made.partitioner.cpu_operators if each.failed_pass]:
        tally("a pass failed or declined, and the operator stays on the CPU", failed[0].reason)
    where = "partly on the CPU" if made.partitioner.cpu_operators else "delegated whole"
    tally(f"right, {where if made.delegates else 'on the CPU'}")

from torch import nn

from tests.passes.matrix import SQUARE, case, check_one_delegate, in_every_mode


def after(name, layers, shape, ranges):
    def build():
        first, norm = layers()
        for each in (*norm.parameters(), *norm.buffers()):
            if each.is_floating_point():
                each.data.uniform_(0.5, 2)
        return [nn.Sequential(first, norm)]

    return case(name, lambda x, net: net(x), shape, ranges=ranges, layers=build)


IMAGES, BATCH = ("b", 3, "h", "w"), {"b": (2, 4)}


@in_every_mode(
    after("own", lambda: (nn.Conv2d(3, 4, 3), nn.InstanceNorm2d(4, affine=True)), IMAGES, BATCH | SQUARE),
    after(
        "running",
        lambda: (nn.Conv1d(3, 4, 3), nn.InstanceNorm1d(4, track_running_stats=True)),
        ("b", 3, 9),
        BATCH,
    ),
    after("batch_of_rows", lambda: (nn.Linear(8, 6), nn.BatchNorm1d(6)), ("b", 8), BATCH),
    quick=["own-float-static"],
)
def test_one_delegate(executor, case, target, static):
    check_one_delegate(executor, case, target, static)

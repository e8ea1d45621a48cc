import torch
from torch import nn

from tests import harness
from tests.passes.matrix import IMAGE, SQUARE, case, check_one_delegate, in_every_mode, positions


def rotary(x):
    frequencies = 1 / 100 ** (torch.arange(4.0) / 4)
    places = positions(x)[None].expand(2, -1)[:, None].float()
    angles = (frequencies[None, :, None].expand(2, -1, 1) @ places).transpose(1, 2)
    angles = torch.cat([angles, angles], -1)
    return x * angles.cos() + x.flip(-1) * angles.sin()


def grid(x):
    rows, columns = torch.meshgrid(*(torch.arange(n, dtype=x.dtype) for n in x.shape[2:]), indexing="ij")
    return (x[:, :2] + torch.stack((columns, rows))[None]).flatten(2)


def logarithmic_buckets(x, table):
    """As in T5. The logarithm is whole at powers of 2, where one bit decides the bucket."""
    return x + table((torch.log((positions(x) + 1).float()) / torch.log(torch.tensor(2.0))).long())


def table():
    return [nn.Embedding(40, 8)]


@in_every_mode(
    case("frequencies", lambda x: x / 10000 ** (torch.arange(8.0) / 8)),
    case("rotary", rotary),
    case("grid", grid, IMAGE, ranges=SQUARE),
    case("ramp", lambda x: x * torch.lgamma(1 + 3 * positions(x) / x.shape[1])[:, None]),
    case("from_the_end", lambda x: x * torch.lgamma(1 + positions(x).flip(0) / 8)[:, None]),
    case("buckets", lambda x, e: x + e((positions(x).float() * 0.7).long().clamp(0, 9)), layers=table),
    case("logarithmic_buckets", logarithmic_buckets, layers=table),
    quick=["frequencies-float", "grid-int8", "from_the_end-float"],
)
def test_one_delegate(executor, case, target, static):
    check_one_delegate(executor, case, target, static)


def test_a_buffer_that_changes_is_no_constant(executor):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.ones(8))

        def forward(self, x):
            self.count += 1
            return x.tanh() * torch.lgamma(self.count)

    counter = case("counter", lambda x, layer: layer(x), layers=lambda: [Counter()])
    assert harness.check(executor, counter, harness.FLOAT).cpu_targets.count("aten.lgamma.default") == 1

"""``as_strided`` of a tensor whose memory is not in the order of its elements."""

from tests.assumptions.probe import SQUARE, Probe, check, each_probe


def strided(x):
    return (
        (x * 2).t().as_strided(SQUARE, (4, 1)) + 1,
        x.t().tanh().as_strided((2, 8), (8, 1)),
        x.sigmoid()[2:, :1].as_strided((2, 4), (4, 1)),
    )


PROBE = Probe(strided, SQUARE)


@each_probe({"views": ("float", PROBE), "quantized_views": ("int8", PROBE, "not quantized")}, slow=["int8"])
def test_it_reads_the_memory_that_torch_does(executor, quick_observers, probe, kind, on_cpu):
    check(executor, probe, kind, on_cpu)

"""Two views with the same arguments and different shapes."""

from tests.assumptions.probe import Probe, check


def test_they_are_broadcast_as_torch_does(executor):
    check(executor, Probe(lambda a, b: a.view(-1, 4) * b.view(-1, 4), (4, 1), (1, 4, 4)), "float")

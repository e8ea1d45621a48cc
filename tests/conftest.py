import pytest
import torch

from arm_passes.verification.execute import Executor

torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--programs", type=int, default=15, help="how many generated programs to check")
    parser.addoption("--programs-seed", type=int, default=0, help="the seed for the generated programs")


@pytest.fixture(scope="session")
def executor():
    with Executor() as shared:
        yield shared

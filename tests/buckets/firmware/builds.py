"""Builds small models as firmware needs them: for an NPU, in integers, and with no CPU kernel."""

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec

from arm_passes.buckets import compile_buckets
from arm_passes.testing import reference_runner
from tests import references

U55, U85 = "ethos-u55-128", "ethos-u85-256"


def build(model, samples, target=U55, shapes=(), **options):
    """``samples`` are tuples of inputs, and the first is the example."""
    options = {"args": samples[0], "calibration": samples, "integer_io": True, "jobs": 1, **options}
    return compile_buckets(model.eval(), EthosUCompileSpec(target), shapes, **options)


def check_on_the_npu_alone(model, samples, target=U55, least_sqnr=30):
    program = build(model, samples, target)
    assert program.manifest.kernels == ()
    with reference_runner(program) as run, torch.no_grad():
        actual = [run(*each) for each in samples]
    assert references.sqnr(actual, references.run_in_turn(model, samples)) > least_sqnr
    return program

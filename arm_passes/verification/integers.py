"""Lets a program that takes and gives integers be called, and compared, in float."""

import dataclasses
from collections.abc import Sequence

import torch

from arm_passes.buckets.manifest import Manifest
from arm_passes.model.graphs import Result
from arm_passes.model.samples import Sample
from arm_passes.running.base import Runner


def as_taken(manifest: Manifest | None, sample: Sample) -> Sample:
    """``sample`` in the types that the methods take."""
    if manifest is None:
        return sample
    ports, inputs = iter(manifest.inputs), []
    for each in sample.inputs:
        integers = next(ports).integers if torch.is_tensor(each) else None
        inputs.append(integers.quantize(each) if integers else each)
    return dataclasses.replace(sample, inputs=inputs)


@dataclasses.dataclass(frozen=True)
class IntegerRunner:
    """Quantizes and dequantizes around ``inner_runner``, by the manifest, as the user's own code will."""

    inner_runner: Runner
    manifest: Manifest

    def run_calls(self, calls: Sequence[Sample]) -> list[Result]:
        results = self.inner_runner.run_calls([as_taken(self.manifest, each) for each in calls])
        for result, port in ((result, port) for result in results for port in self.manifest.outputs):
            if integers := port.integers:
                index = int(port.name.removeprefix("output_"))
                result.outputs[index] = integers.dequantize(result.outputs[index])
        for result, buffer in ((result, buffer) for result in results for buffer in self.manifest.state):
            if buffer.quantization and result.state and buffer.name in result.state:
                result.state[buffer.name] = buffer.quantization.dequantize(result.state[buffer.name])
        return results


def in_float(runner: Runner, manifest: Manifest | None) -> Runner:
    return IntegerRunner(runner, manifest) if manifest else runner

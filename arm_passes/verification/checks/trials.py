"""Runs a lowered program beside its references, at many sizes at once."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

import torch

from arm_passes.model.errors import ExecutionError, UsageError, summarize
from arm_passes.model.exported import Model
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import format_shapes
from arm_passes.verification.compare import Tolerance, compare
from arm_passes.verification.report.data import Trial
from arm_passes.verification.runners.base import Runner
from arm_passes.verification.runners.reference import ReferenceRunner


@contextlib.contextmanager
def _one_torch_thread() -> Iterator[None]:
    """Torch's idle threads spin on the cores that the workers need."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class Trials:
    """``reference`` is the model that was lowered, and ``original`` the float one if that was quantized."""

    runner: Runner
    executor: ReferenceRunner
    reference: Model
    original: Model | None
    tolerance: Tolerance

    def trial(self, sample: Sample) -> Trial:
        try:
            floats = self.original(sample.inputs) if self.original else None
            expected = None if self.original else self.reference(sample.inputs)
        except Exception as error:
            message = f"the model itself does not run at {format_shapes(sample.shapes)}: {summarize(error)}"
            if sample.given:
                raise UsageError(message) from error
            return Trial(sample.shapes, sample.why, "skipped", message=message)
        try:
            expected = self.reference(sample.inputs) if expected is None else expected
            actual = self.runner.run_sample(sample)
        except Exception as error:
            place = "a delegate" if isinstance(error, ExecutionError) else "an operator on the CPU"
            return Trial(sample.shapes, sample.why, "failed", message=f"{place} fails: {summarize(error)}")
        difference = compare(actual, expected, self.tolerance)
        float_error = None if floats is None else compare(actual, floats, self.tolerance).error
        status = "failed" if difference.problem else "passed"
        return Trial(sample.shapes, sample.why, status, difference.error, float_error, difference.problem)  # type: ignore[arg-type]

    def run(
        self, samples: Sequence[Sample], progress: Callable[[str], None] = lambda text: None
    ) -> list[Trial]:
        """A trial for each sample, in their order."""
        with _one_torch_thread() if self.executor.jobs > 1 else contextlib.nullcontext():
            threads = ThreadPoolExecutor(self.executor.jobs)
            try:
                # Largest first, so that no worker is left with a long run at the end.
                order = sorted(range(len(samples)), key=lambda index: -samples[index].volume)
                futures = {index: threads.submit(self.trial, samples[index]) for index in order}
                for done, future in enumerate(as_completed(futures.values()), 1):
                    future.result()
                    progress(f"{done} of {len(samples)} sizes")
                return [futures[index].result() for index in range(len(samples))]
            finally:
                threads.shutdown(wait=False, cancel_futures=True)  # Closing the executor ends those that run.

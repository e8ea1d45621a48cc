"""Runs a program beside its reference, and judges each call."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

import torch

from arm_passes.model.errors import ExecutionError, KilledError, UnpredictableError, UsageError, summarize
from arm_passes.model.graphs import Result
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import format_shapes
from arm_passes.running.base import Runner
from arm_passes.running.eager import EagerRunner
from arm_passes.verification.checks.judge import Judge, Judgement
from arm_passes.verification.inputs.variants import calls_of, variants_of
from arm_passes.verification.report.data import Status, Trial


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
class Run:
    """A trial, with the sample that decided it."""

    sample: Sample
    trial: Trial
    judgement: Judgement | None = None
    has_nan: bool = False
    error: Exception | None = None


def _tensors(results: Sequence[Result]) -> list[torch.Tensor]:
    return [each for result in results for each in result.outputs if torch.is_tensor(each) and each.numel()]


@dataclass(frozen=True)
class Trials:
    """``runner`` is judged against the ``judge``'s reference. ``original`` is the float model."""

    runner: Runner
    judge: Judge
    original: EagerRunner
    jobs: int

    def calls(self, sample: Sample) -> list[Sample]:
        model = self.original.model
        return calls_of(model, sample, bool(model.updates_state))

    def run(self, sample: Sample) -> Run:
        def ended(status: Status, message: str, has_nan: bool = False) -> Run:
            return Run(sample, Trial(sample.shapes, sample.why, status, message=message), has_nan=has_nan)

        calls, where = self.calls(sample), f", with {sample.style}" if sample.style else ""
        try:
            floats = self.original.run_accepted_calls(calls)
        except Exception as error:
            message = f"the model itself does not run at {format_shapes(sample.shapes)}: {summarize(error)}"
            if sample.given:
                raise UsageError(message) from error
            return ended("skipped", f"{message}; leave that size out of the range, or give --inputs")
        calls, values = calls[: len(floats)], _tensors(floats)
        nan = f"the model itself gives NaN at {format_shapes(sample.shapes)}; give valid ones with --inputs"
        has_nan = any(each.isnan().any() for each in values)
        if has_nan and (sample.style or any(each.isnan().all() for each in values)):
            return ended("skipped", nan, has_nan)
        try:
            results = self.runner.run_calls(calls)
        except KilledError as error:
            return ended(
                "skipped", f"at {format_shapes(sample.shapes)}, {error}; lower --jobs or --max-elements"
            )
        except Exception as error:
            if has_nan and isinstance(error, UnpredictableError):
                return ended("skipped", nan, has_nan)
            place = "a delegate" if isinstance(error, ExecutionError) else "an operator in torch"
            return dataclasses.replace(
                ended("failed", f"{place} fails{where}: {summarize(error)}"), error=error
            )
        found = self.judge.judge(calls, results, floats)
        message = found.problem and found.problem + where
        status = "failed" if message else "passed"
        trial = Trial(sample.shapes, sample.why, status, found.error, found.float_error, message)  # type: ignore[arg-type]
        return Run(sample, trial, found, has_nan)

    def run_size(self, samples: Sequence[Sample]) -> Run:
        """Runs a sample and its variants. Returns the first failure, or else the first that passed."""
        first = self.run(samples[0])
        variants = samples[1:]
        if first.has_nan and first.trial.status == "skipped":  # Other values may be in the model's domain.
            variants = [*variants, *variants_of(self.original.model, samples[0], seed=0)]
        others = map(self.run, variants) if first.trial.status != "failed" else ()
        for other in others:
            if other.trial.status == "failed":
                return other
            if first.trial.status == "skipped" and other.trial.status == "passed":
                first = dataclasses.replace(other, has_nan=first.has_nan)
        return first

    def run_all(self, sizes: Sequence[Sequence[Sample]], progress: Callable[[str], None]) -> list[Run]:
        """A trial for each size, the smallest first."""
        with _one_torch_thread() if self.jobs > 1 else contextlib.nullcontext():
            threads = ThreadPoolExecutor(self.jobs)
            try:
                # The longest first, so that no worker is left with one at the end.
                order = sorted(
                    range(len(sizes)), key=lambda index: -sizes[index][0].volume * len(sizes[index])
                )
                futures = {index: threads.submit(self.run_size, sizes[index]) for index in order}
                for done, future in enumerate(as_completed(futures.values()), 1):
                    future.result()
                    progress(f"{done} of {len(sizes)} sizes")
                return sorted(
                    (futures[index].result() for index in sorted(futures)), key=lambda run: run.sample.volume
                )
            finally:
                threads.shutdown(wait=False, cancel_futures=True)  # Closing the executor ends those that run.

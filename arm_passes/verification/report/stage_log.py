"""Writes each stage's outcome into the report."""

import contextlib
import dataclasses
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from arm_passes.model.errors import UsageError, root_cause, summarize
from arm_passes.symbolic.names import in_plain_words
from arm_passes.upstream.release import UnsupportedReleaseError
from arm_passes.upstream.torch_private import UserError
from arm_passes.verification.report.data import STAGES, Finding, Outcome, ReportData


class Stopped(Exception):
    """A stage has failed, and those after it cannot run."""


_ADVICE = {
    GuardOnDataDependentSymNode: "The model branches on a tensor's values. Use torch.cond or torch.where.",
    UserError: "ModelDynamicShapes needs one entry for each input. Narrow a Dim as suggested, or use "
    "Dim.AUTO. If the model needs a fixed size there, as an LSTM does, give each size with --bucket.",
    BaseException: "torch.export.draft_export lists all that stands in the way.",
}


def crash(stage: str, error: BaseException) -> Finding:
    """An error of export is given whole, since torch's suggestions come last."""
    message = summarize(root_cause(error))
    if stage == "export":
        advice = next(text for kind, text in _ADVICE.items() if isinstance(error, kind))
        message = f"{type(error).__name__}: {str(error).strip()}\nTry: {advice}"
    return Finding(stage, message, traceback="".join(traceback.format_exception(error)))


class StageLog:
    """``failing_samples`` collects the samples that showed a fault."""

    def __init__(
        self, report: ReportData, progress: Callable[[str], None] | None, stops_at_a_fault: bool = False
    ) -> None:
        self.report, self._progress, self._stops_at_a_fault = report, progress, stops_at_a_fault
        self._current = ""
        self.dimension_names: dict[str, str] = {}
        self.failing_samples: list[Any] = []

    def progress(self, detail: str = "", activity: str = "") -> None:
        """``activity`` names work that is no stage."""
        if self._progress:
            activity = activity or self._current
            self._progress(f"{activity}: {detail}" if detail else activity)

    def record(self, *outcomes: Outcome) -> None:
        """Marks each stage as run; its findings give its status. An empty summary keeps the one before."""
        report = self.report
        for outcome in outcomes:
            vars(report).update(outcome.facts)
            report.notes += outcome.notes
            report.findings += [
                dataclasses.replace(each, message=in_plain_words(each.message, self.dimension_names))
                for each in outcome.findings
            ]
            report.findings.sort(key=lambda each: STAGES.index(each.stage))
            if outcome.sample:
                self.failing_samples.append(outcome.sample)
            fatal = [finding.fatal for finding in report.findings if finding.stage == outcome.stage]
            status = "failed" if any(fatal) else "warning" if fatal else "passed"
            self._update(
                outcome.stage, status=status, summary=outcome.summary or report.stage(outcome.stage).summary
            )

    def skip(self, stage: str, why: str, notes: Sequence[str] = ()) -> None:
        self._update(stage, summary=why)
        self.report.notes += notes

    def stop(self, stage: str, summary: str, finding: Finding) -> Stopped:
        self.record(Outcome(stage, summary, [finding]))
        return Stopped()

    @contextlib.contextmanager
    def running(self, stage: str, explain: Callable[[str, BaseException], Finding] = crash) -> Iterator[None]:
        """Times ``stage``. An error becomes its finding and stops the run, unless bad input caused it."""
        if self._stops_at_a_fault and self.report.faults:
            raise Stopped
        self._current, start = stage, time.monotonic()
        self.progress()
        try:
            yield
        except (Stopped, UsageError, ImportError, UnsupportedReleaseError):
            raise
        except Exception as error:
            finding = explain(stage, error)
            raise self.stop(
                stage, f"{finding.blame.pass_name} crashed" if finding.blame else "crashed", finding
            ) from None
        finally:
            self._update(stage, seconds=self.report.stage(stage).seconds + time.monotonic() - start)

    def _update(self, stage: str, **changes: Any) -> None:
        self.report.stages[STAGES.index(stage)] = dataclasses.replace(self.report.stage(stage), **changes)

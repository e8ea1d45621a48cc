"""Writes each stage's outcome into the report."""

import contextlib
import dataclasses
import re
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from arm_passes.model.errors import UsageError, root_cause, summarize
from arm_passes.symbolic.names import in_plain_words
from arm_passes.upstream.release import UnsupportedReleaseError
from arm_passes.verification.report.data import STAGES, Finding, Outcome, ReportData


class Stopped(Exception):
    """A stage has failed, and those after it cannot run."""


_ADVICE = {
    "requires? grad|leaf Variable": "The model writes in place to a tensor that requires gradients. "
    "Detach the example inputs, and export under torch.no_grad().",
    "Constraints violated|specialized it": "Narrow the Dim as suggested, or use Dim.AUTO. If the model "
    "needs a fixed size there, as an LSTM does, give each size with --bucket.",
    "data-dependent|GuardOnDataDependent": "The model branches on a tensor's values. "
    "Use torch.cond or torch.where.",
    "dynamic_shapes": "ModelDynamicShapes needs one entry for each input, in their order or by their names.",
}


def crash(stage: str, error: BaseException) -> Finding:
    """An error of export is given whole, since torch's suggestions come last."""
    cause = error if stage == "export" else root_cause(error)
    advice = next((text for pattern, text in _ADVICE.items() if re.search(pattern, str(cause))), "")
    is_whole = stage == "export" or "requires gradients" in advice
    message = f"{type(cause).__name__}: {str(cause).strip()}" if is_whole else summarize(cause)
    advice = advice or "torch.export.draft_export lists all that stands in the way." * (stage == "export")
    message += f"\nTry: {advice}" if is_whole else ""
    return Finding(stage, message, traceback="".join(traceback.format_exception(error)))


class StageLog:
    def __init__(self, report: ReportData, progress: Callable[[str], None] | None) -> None:
        self.report, self._progress, self._current = report, progress, ""
        self.dimension_names: dict[str, str] = {}

    def progress(self, detail: str = "") -> None:
        if self._progress:
            self._progress(f"{self._current}: {detail}" if detail else self._current)

    def record(self, outcome: Outcome) -> None:
        """Marks a stage as run; its findings give its status. An empty summary keeps the one before."""
        self.report.findings += [
            dataclasses.replace(each, message=in_plain_words(each.message, self.dimension_names))
            for each in outcome.findings
        ]
        self.report.findings.sort(key=lambda each: STAGES.index(each.stage))
        fatal = [finding.fatal for finding in self.report.findings if finding.stage == outcome.stage]
        status = "failed" if any(fatal) else "warning" if fatal else "passed"
        self.update(
            outcome.stage, status=status, summary=outcome.summary or self.report.stage(outcome.stage).summary
        )

    def stop(self, stage: str, summary: str, finding: Finding) -> Stopped:
        self.record(Outcome(stage, summary, [finding]))
        return Stopped()

    @contextlib.contextmanager
    def running(self, stage: str, explain: Callable[[str, BaseException], Finding] = crash) -> Iterator[None]:
        """Times ``stage``. An error becomes its finding and stops the run, unless bad input caused it."""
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
            self.update(stage, seconds=self.report.stage(stage).seconds + time.monotonic() - start)

    def update(self, stage: str, **changes: Any) -> None:
        self.report.stages[STAGES.index(stage)] = dataclasses.replace(self.report.stage(stage), **changes)

"""Writes each stage's outcome into the report."""

import contextlib
import dataclasses
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from arm_passes.model.errors import UsageError, root_cause, summarize
from arm_passes.upstream.release import UnsupportedReleaseError
from arm_passes.verification.report.data import STAGES, Finding, Outcome, ReportData


class Stopped(Exception):
    """A stage has failed, and those after it cannot run."""


def crash(stage: str, error: BaseException) -> Finding:
    return Finding(stage, summarize(root_cause(error)), traceback="".join(traceback.format_exception(error)))


class StageLog:
    def __init__(self, report: ReportData, progress: Callable[[str], None] | None) -> None:
        self.report, self._progress, self._current = report, progress, ""

    def progress(self, detail: str = "") -> None:
        if self._progress:
            self._progress(f"{self._current}: {detail}" if detail else self._current)

    def record(self, outcome: Outcome) -> None:
        """Marks a stage as run; its findings give its status. An empty summary keeps the one before."""
        self.report.findings += outcome.findings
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

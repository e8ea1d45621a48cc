"""Keeps the report up to date while the stages run."""

import contextlib
import dataclasses
import time
import traceback
from collections.abc import Callable, Iterator

from arm_passes.upstream.release import UnsupportedReleaseError
from arm_passes.verification.errors import UsageError, root_cause, summarize
from arm_passes.verification.report import STAGES, Finding, Report, Status

__all__ = ["Ledger", "crash"]


def crash(stage: str, error: BaseException) -> Finding:
    return Finding(stage, summarize(root_cause(error)), traceback="".join(traceback.format_exception(error)))


class Ledger:
    def __init__(self, report: Report, progress: Callable[[str], None] | None) -> None:
        self.report = report
        self._progress = progress
        self._current = ""

    def progress(self, detail: str = "") -> None:
        if self._progress:
            self._progress(f"{self._current}: {detail}" if detail else self._current)

    def add(self, finding: Finding) -> None:
        self.report.findings.append(finding)
        self.report.findings.sort(key=lambda each: STAGES.index(each.stage))
        self.conclude(finding.stage, self.report.stage(finding.stage).summary)

    def failed(self, stage: str) -> bool:
        return self.report.stage(stage).status == "failed"

    def conclude(self, stage: str, summary: str) -> None:
        """Mark ``stage`` as run; its findings give its status."""
        fatal = [finding.fatal for finding in self.report.findings if finding.stage == stage]
        status: Status = "failed" if any(fatal) else "warning" if fatal else "passed"
        self._update(stage, status=status, summary=summary)

    def skip(self, stage: str, why: str) -> None:
        self._update(stage, status="skipped", summary=why)

    @contextlib.contextmanager
    def running(self, stage: str, explain: Callable[[str, BaseException], Finding] = crash) -> Iterator[None]:
        """Time ``stage``. An error inside becomes its finding, unless bad input caused it."""
        self._current, start = stage, time.monotonic()
        self.progress()
        try:
            yield
        except (UsageError, ImportError, UnsupportedReleaseError):
            raise
        except Exception as error:
            self.add(finding := explain(stage, error))
            self.conclude(stage, f"{finding.blame.pass_name} crashed" if finding.blame else "crashed")
        finally:
            self._update(stage, seconds=self.report.stage(stage).seconds + time.monotonic() - start)

    def _update(self, stage: str, **changes: object) -> None:
        self.report.stages[STAGES.index(stage)] = dataclasses.replace(self.report.stage(stage), **changes)  # type: ignore[arg-type]

"""The report as its user gets it."""

from arm_passes.verification.report.data import ReportData
from arm_passes.verification.report.text import render


class Report(ReportData):
    """What was checked and found; see docs/verifying.md. As a string it is the terminal's text."""

    def __str__(self) -> str:
        return render(self)

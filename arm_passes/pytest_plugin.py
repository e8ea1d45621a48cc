"""``pytest --raw-symints=error`` and ``--raw-symints=report``.

pytest loads this module in every run, so it imports torch only when the option is given.
"""

import os
from collections import Counter, deque
from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from arm_passes.symbolic.watch import Sighting


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("arm_passes").addoption(
        "--raw-symints",
        choices=("error", "report"),
        help="find code that puts a raw SymInt into an FX node: 'report' lists each place with a count, "
        "and 'error' also fails each test that does so",
    )


def pytest_configure(config: pytest.Config) -> None:
    if mode := config.getoption("raw_symints"):
        config.pluginmanager.register(_Audit(config, fails=mode == "error"), "raw-symints-audit")


def _listing(places: Counter[str]) -> list[str]:
    return [f"{count:6}  {place}" for place, count in sorted(places.items())]


class _Audit:
    """Records places and does not raise, so that no ``except`` hides one and one test can show several."""

    def __init__(self, config: pytest.Config, fails: bool) -> None:
        self.config, self.fails = config, fails
        self.pending: deque[str] = deque()  # Any thread may append.
        self.in_tests: Counter[str] = Counter()
        self.outside_tests: Counter[str] = Counter()

    def _record(self, seen: "Sighting") -> None:
        if not seen.is_copy:
            file = seen.file.removeprefix(f"{self.config.rootpath}{os.sep}")
            self.pending.append(f"{file}:{seen.line} in {seen.function}")

    def _take_pending(self) -> Counter[str]:
        return Counter(self.pending.popleft() for _ in range(len(self.pending)))

    def pytest_sessionstart(self) -> None:
        if self.config.pluginmanager.has_plugin("dsession"):  # xdist's controller runs no test.
            return
        from arm_passes.symbolic.watch import watching

        stack = ExitStack()
        self.config.add_cleanup(stack.close)
        stack.enter_context(watching(self._record))

    def pytest_collection_finish(self) -> None:
        self.outside_tests += self._take_pending()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.when == "setup" and report.passed:
            return  # What a fixture made counts against the test itself.
        places = self._take_pending()
        if not places:
            return
        report.raw_symints = dict(places)  # xdist sends a report's attributes to the controller.
        if not self.fails:
            return
        text = "\n".join(
            ["A raw SymInt was put into a node, this many times at each place:", *_listing(places)]
        )
        is_expected_failure = report.skipped and hasattr(report, "wasxfail")
        if report.failed:
            report.sections.append(("raw SymInts", text))
        elif not is_expected_failure:
            report.outcome, report.longrepr = "failed", text
            vars(report).pop("wasxfail", None)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.in_tests.update(getattr(report, "raw_symints", {}))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        # Every xdist worker imports all test modules, so their counts are not added up.
        self.outside_tests |= Counter(getattr(node, "workeroutput", {}).get("raw_symints", {}))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.outside_tests += self._take_pending()
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["raw_symints"] = dict(self.outside_tests)
        elif self.fails and self.outside_tests and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        places = self.in_tests + self.outside_tests
        terminalreporter.section("raw SymInts")
        for line in _listing(places) or ["No raw SymInt was put into a node."]:
            terminalreporter.write_line(line)
        if self.fails and self.outside_tests:
            terminalreporter.write_line(
                f"The run fails, because {self.outside_tests.total()} of these happened outside any test.",
                red=True,
            )

"""Reports as JSON and JUnit XML."""

import json
import re
from collections.abc import Sequence
from xml.etree import ElementTree

from arm_passes.verification.report.data import ReportData, versions
from arm_passes.verification.report.text import describe

JSON_VERSION = 2
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


def to_json(reports: Sequence[ReportData]) -> bytes:
    document = {
        "format": "arm-passes-report",
        "version": JSON_VERSION,
        "versions": versions(),
        "exit_code": max(report.exit_code for report in reports),
        "reports": [report.to_dict() for report in reports],
    }
    return json.dumps(document, indent=2, allow_nan=False).encode() + b"\n"


def _suite(report: ReportData) -> ElementTree.Element:
    suite = ElementTree.Element("testsuite", name=f"{report.model} on {report.target}")
    if report.error:
        case = ElementTree.SubElement(suite, "testcase", classname=report.model, name="load")
        ElementTree.SubElement(case, "error", message=report.error)
        return suite
    for stage in report.stages:
        case = ElementTree.SubElement(
            suite, "testcase", classname=report.model, name=stage.name, time=f"{stage.seconds:.3f}"
        )
        findings = [finding for finding in report.findings if finding.stage == stage.name]
        text = "\n".join(line for finding in findings for line in (finding.message, *describe(finding)))
        if stage.status == "failed":
            message = next(finding.message for finding in findings if finding.fatal)
            ElementTree.SubElement(case, "failure", message=message).text = text
        elif stage.status == "skipped":
            ElementTree.SubElement(case, "skipped", message=stage.summary)
        elif text:
            ElementTree.SubElement(case, "system-out").text = text
    return suite


def to_junit(reports: Sequence[ReportData]) -> bytes:
    """One suite for each model, and one case for each stage."""
    root = ElementTree.Element("testsuites", name="verify-arm")
    root.extend(map(_suite, reports))
    totals = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, *root):
        for attribute, tag in totals.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    text = _NOT_XML.sub("?", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()

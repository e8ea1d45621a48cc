"""Reports as JSON and JUnit XML, and writing them so that no reader sees half a file."""

import json
import os
import re
import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from arm_passes.verification.errors import UsageError
from arm_passes.verification.options import PathLike
from arm_passes.verification.render import describe
from arm_passes.verification.report import Report, versions

__all__ = ["check_writable", "to_json", "to_junit", "write_atomically"]

JSON_VERSION = 1
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


def to_json(reports: Sequence[Report]) -> bytes:
    document = {
        "format": "arm-passes-report",
        "version": JSON_VERSION,
        "versions": versions(),
        "exit_code": max(report.exit_code for report in reports),
        "reports": [report.to_dict() for report in reports],
    }
    return json.dumps(document, indent=2, allow_nan=False).encode() + b"\n"


def _suite(report: Report) -> ElementTree.Element:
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


def to_junit(reports: Sequence[Report]) -> bytes:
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


def _is_stream(path: Path) -> bool:
    """A pipe or a device such as /dev/stdout, which a rename would replace."""
    return path.is_fifo() or path.is_char_device() or path.parent in (Path("/dev"), Path("/dev/fd"))


def check_writable(path: PathLike, *, folder: bool = False) -> None:
    """Refuse an output that could not be written. A ``folder`` and its parents need not exist yet."""
    path = Path(path)
    try:
        if path.exists() and path.is_dir() != folder:
            raise UsageError(f"cannot write {path}: it is {'not ' if folder else ''}a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise UsageError(f"cannot write {path}: permission denied")
        if not _is_stream(path):
            real = path.resolve()
            place = next(each for each in (real, *real.parents) if each.exists()) if folder else real.parent
            tempfile.TemporaryFile(dir=place).close()
    except OSError as error:
        cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise UsageError(f"cannot write {path}: {cause}") from error


def write_atomically(path: PathLike, data: bytes) -> None:
    path = Path(path)
    try:
        if _is_stream(path):
            with path.open("ab") as stream:
                stream.write(data)
            return
        real = path.resolve()
        draft = real.with_name(f".verify-arm-{secrets.token_hex(4)}")
        try:
            with draft.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error

"""Whether each TOSA graph keeps to its target's profiles, extensions and level, by Arm's own validator."""

import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from arm_passes.running.pool import find_tool
from arm_passes.verification.report.data import Finding

# Extensions that tosa-opt names differently.
_EXTENSIONS = {"cf": "controlflow", "var": "variable", "u55": None}
_ERROR = re.compile(r"error: (?:'tosa\.(\w+)' op )?(.*)")
_MOVES = {"concat", "const", "identity", "pad", "reshape", "reverse", "slice", "tile", "transpose"}


def _target(spec: Any) -> str:
    extensions = ",".join(filter(None, (_EXTENSIONS.get(each, each) for each in spec.extensions)))
    return " ".join(
        [
            f"specification_version={'1.0' if spec.version.minor == 0 else '1.1.draft'}",
            f"profiles={','.join(f'pro_{each.lower()}' for each in spec.profiles)}",
            f"level={'8k' if spec.level_8k else 'none'}",
            f"extensions={extensions}" if extensions else "",
        ]
    ).strip()


def _violations(tosa: bytes, spec: Any, timeout: float) -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory(prefix="verify-arm-") as folder:
        Path(folder, "graph.tosa").write_bytes(tosa)
        command = [
            find_tool("tosa-opt"),
            "--tosa-deserialize=tosa-flatbuffer-filename=graph.tosa",
            f"--tosa-attach-target={_target(spec)}",
            "--tosa-validate=strict-op-spec-alignment",
            *("--mlir-print-op-on-diagnostic=false", "--mlir-elide-elementsattrs-if-larger=1"),
            *("--mlir-elide-resource-strings-if-larger=1", "-o", "graph.mlir"),
        ]
        ran = subprocess.run(command, cwd=folder, input="", capture_output=True, text=True, timeout=timeout)
    return (_ERROR.findall(ran.stderr) or [("", f"exit status {ran.returncode}")]) if ran.returncode else []


def check_conformance(graphs: Iterable[bytes], spec: Any, timeout: float) -> list[Finding]:
    """The first fault and the first warning.

    Arm's own passes reshape and slice int32 tensors in the FP profile, which the specification does not
    allow. Arm's runtimes accept it, so that is only a warning.
    """
    found: dict[bool, Finding] = {}
    for operator, text in (each for tosa in graphs for each in _violations(tosa, spec, timeout)):
        is_fatal = not (operator in _MOVES and "[pro_int]" in text)
        message = f"the TOSA does not conform to {spec}: {operator.upper()} {text}".replace(":  ", ": ")
        found.setdefault(is_fatal, Finding("lower", message, fatal=is_fatal))
    return list(found.values())

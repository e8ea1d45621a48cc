"""The ``verify-arm`` command. Torch is imported only once there is a model to verify."""

import argparse
import contextlib
import dataclasses
import io
import os
import shlex
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from arm_passes.buckets.outputs import check_outputs
from arm_passes.model.errors import UsageError, summarize
from arm_passes.model.files import check_writable, write_atomically
from arm_passes.model.words import count
from arm_passes.upstream.release import UnsupportedReleaseError
from arm_passes.verification.options import EXAMPLE, LEAST_SQNR, Options
from arm_passes.verification.report.console import Progress, muted, wants_color
from arm_passes.verification.report.data import versions
from arm_passes.verification.report.formats import to_json, to_junit
from arm_passes.verification.report.report import Report
from arm_passes.verification.report.text import render

__all__ = ["main"]

_DESCRIPTION = """\
Lower a model for Arm once, run it on the TOSA reference model at sizes chosen
to break it, and name the pass at fault."""
_EPILOG = """\
A .py model defines ModelUnderTest and ModelInputs, and may define ModelKwargs
and ModelDynamicShapes. To use your own settings, also define ModelCompileSpec
and one of ModelQuantizer, ModelQuantizationConfig and ModelConverted.
ModelMetric(float_outputs, outputs) is your own measure of a quantized model.
With ModelPreprocess(image), --calibration and --inputs take folders of images.
Model files run as code: use only those that you trust.

exit status: 0 verified, 1 a fault was found, 2 bad input or a missing tool"""
_REPRODUCERS = "reproducers"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see --help)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="verify-arm",
        usage="%(prog)s MODEL [MODEL ...] [options]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="a .py file, a .pt2 program or a reproducer folder")
    add("--version", action="store_true", help="show the versions of arm_passes and its tools, and exit")

    add = parser.add_argument_group("lowering").add_argument
    targets = "a TOSA specification, ethos-u55-128 and the like, or vgf"
    add("-t", "--target", help=f"{targets}; INT quantizes (default: {Options.target})")
    add("--stock", action="store_true", help="lower with unmodified ExecuTorch, for comparison")
    add("--quantize", action="store_true", help="quantize even if the target also supports float")
    bits = "bits for each quantized activation: 8, or 16 for transformers (default: 8)"
    add("--activations", type=int, metavar="BITS", help=bits)
    repeated: dict[str, Any] = {"action": "append", "metavar": "FILE"}
    calibration = (
        f"calibrate on the samples in FILE, or give '{EXAMPLE}' to use the model's example inputs; "
        "required when a model is quantized for --output"
    )
    add("--calibration", dest="calibration_files", help=calibration, **repeated)
    least = f"fail if a quantized output's SQNR against float is lower (default: {LEAST_SQNR}; 0 accepts any)"
    add("--min-sqnr", type=float, metavar="DB", help=least)
    allow = (
        "let only these operators stay on the CPU, as in sort,topk. By default a bucket must be fully "
        "delegated; --allow-cpu with no names lets any operator stay on the CPU"
    )
    add("--allow-cpu", nargs="?", action="append", const=True, metavar="OPERATORS", help=allow)
    add("--pte", metavar="FILE", help="check the delegates in this .pte instead of lowering the model")

    add = parser.add_argument_group("shape buckets, for targets that run static shapes only").add_argument
    bucket = "make a static method for this size, as in x:1x3x32x32; repeatable"
    add("--bucket", dest="buckets", action="append", metavar="SHAPE", help=bucket)
    add("-o", "--output", metavar="FILE", help="write the .pte and its manifest, if every bucket verifies")
    add("--header", metavar="FILE", help="write a C header with the program and all that firmware needs")
    feedback = "the caller copies this output into this input for the next call, as in h=output_2; repeatable"
    add("--feedback", action="append", metavar="INPUT=OUTPUT", help=feedback)
    add("--integer-io", action="store_true", help="make inputs and outputs quantized integers, not float")
    add("--share-weights", action="store_true", help="store Ethos-U weights once for all buckets")
    state = "keep one copy of the model's updated buffers for all buckets (default), or one for each"
    add("--share-state", action=argparse.BooleanOptionalAction, help=state)
    add("--memory-mode", metavar="NAME", help="vela's memory mode, such as Dedicated_Sram_384KB")
    add("--system-config", metavar="NAME", help="vela's system config, such as Ethos_U85_SYS_DRAM_Mid")
    add(
        "--vela-config",
        metavar="FILE",
        help="your board's .ini file, with its memory modes and system configs",
    )
    add(
        "--optimise",
        metavar="STRATEGY",
        help="vela's strategy: Performance (default), or Size for less scratch",
    )
    add("--max-scratch", type=int, metavar="BYTES", help="fail a bucket that needs more scratch memory")
    add(
        "--allow-unchecked-stream",
        action="store_true",
        help="write an Ethos-U file even if its command stream cannot be run here",
    )
    add("--bundled", action="store_true", help="also write a .bpte, with inputs and expected outputs")
    add("--file-per-bucket", action="store_true", help="also write each bucket as a program of its own")

    add = parser.add_argument_group("sizes").add_argument
    add("--trials", type=int, metavar="N", help=f"number of input sizes to test (default: {Options.trials})")
    add("--seed", type=int, metavar="N", help="seed for random sizes and values (default: 0)")
    shape = "also run this size, as in x:1x3x40x41 or ids:1x9,mask:1x9; repeatable"
    add("--shape", dest="shapes", action="append", metavar="SHAPE", help=shape)
    add("--inputs", dest="input_files", help="also run these samples (.pt, .npz, .npy)", **repeated)
    add(
        "--max-elements",
        type=int,
        metavar="N",
        help=f"most elements per input (default: {Options.max_elements})",
    )

    add = parser.add_argument_group("running").add_argument
    add("--atol", type=float, help="absolute tolerance (default: scaled to the magnitude of the outputs)")
    add("--rtol", type=float, help="relative tolerance (default: 1e-4 in float)")
    add("-j", "--jobs", type=int, metavar="N", help="sizes to run at once (default: one per core, up to 4)")
    add(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"limit per delegate run (default: {Options.timeout})",
    )

    add = parser.add_argument_group("output").add_argument
    add("--json", metavar="FILE", help="write the report as JSON")
    add("--junit", metavar="FILE", help="write the report as JUnit XML")
    add("--reproducers", metavar="FOLDER", help=f"where faults are saved (default: {_REPRODUCERS})")
    add(
        "--reduce-seconds",
        type=float,
        metavar="SECONDS",
        help=f"time for reducing a fault to a few operators; 0 for none (default: {Options.reduce_seconds})",
    )
    add("-v", "--verbose", action="store_true", help="show tracebacks and the logs of ExecuTorch")
    return parser


def _as_path(word: str) -> str:
    """A shell's ``*.py`` may give a name that starts with a dash, which argparse would take for options."""
    is_dashed = word.startswith("-") and word.lower().endswith((".py", ".pt2")) and Path(word).exists()
    return os.path.join(".", word) if is_dashed else word


def _parse(argv: Sequence[str]) -> dict[str, Any]:
    given = vars(_parser().parse_intermixed_args([_as_path(word) for word in argv]))
    if "allow_cpu" in given:
        given["allow_cpu"] = [each for each in given["allow_cpu"] if each is not True] or True
    return given


def _own_command() -> str:
    """How to start this tool again from the same shell."""
    script = Path(sys.argv[0])
    if script.name == "verify_arm.py":
        return shlex.join([_spelling(Path(sys.executable)), sys.argv[0]])
    return shlex.quote(_spelling(script)) if script.name == "verify-arm" else "verify-arm"


def _spelling(program: Path) -> str:
    if shutil.which(program.name) == str(program):
        return program.name
    nearby = program.is_relative_to(Path.cwd()) and program.parent != Path.cwd()
    return str(program.relative_to(Path.cwd()) if nearby else program)


@contextlib.contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Let a job runner's SIGTERM, or a closed terminal, clean up as Ctrl-C does."""
    numbers = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    taken = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _verify(model: str, options: Options, is_named: bool) -> Report:
    """Verifies one model. An error goes into its report, so that the other models are still verified."""
    try:
        with (
            Progress(Path(model).name, in_place=not options.verbose) as progress,
            contextlib.nullcontext() if options.verbose else muted(),
        ):
            from arm_passes.verification.api import verify

            settings = {k: v for k, v in dataclasses.asdict(options).items() if k != "target" or is_named}
            return verify(model, progress=progress, **settings)
    except Exception as error:
        if options.verbose:
            traceback.print_exc()
        cause = summarize(error, limit=1000)
        if isinstance(error, ImportError):
            cause = f"a package is missing or broken: {cause}"
        elif isinstance(error, UnsupportedReleaseError):
            cause = str(error)
        elif not isinstance(error, UsageError):
            cause = f"{model}: unexpected {cause} (--verbose shows where)"
        return Report(model, options.target, options.stock, error=cause)


def _show(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # The reader closed the pipe. The files must still be written.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(argv: Sequence[str] | None) -> int:
    given = _parse(sys.argv[1:] if argv is None else argv)
    if given.pop("version", False):
        _show("\n".join(f"{name} {version}" for name, version in versions().items()))
        return 0
    models = given.pop("models", None)
    if not models:
        raise UsageError("no MODEL given (see --help)")
    writers = {"json": to_json, "junit": to_junit}
    outputs = [(given.pop(name), writer) for name, writer in writers.items() if name in given]
    options = Options(**{"reproducers": _REPRODUCERS, **given})
    if options.calibrates_on_example and Path(EXAMPLE).exists():
        raise UsageError(
            f"--calibration {EXAMPLE} may mean the example inputs, or the file or folder of that name; "
            f"write ./{EXAMPLE} for the latter, or rename it"
        )
    if options.writes_files and len(models) > 1:
        option = "--header" if options.output is None else "--output"
        raise UsageError(f"{option} takes one MODEL, not {len(models)}")
    check_outputs(
        [*models, *options.files_read], options.output, [*options.headers, *(path for path, _ in outputs)]
    )
    if "reproducers" in given:
        check_writable(given["reproducers"], folder=True)

    reports = []
    width = min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else 100
    for model in models:
        reports.append(report := _verify(model, options, "target" in given))
        if report.error:
            print(f"verify-arm: error: {report.error}", file=sys.stderr)
            continue
        color = wants_color(sys.stdout)
        text = render(report, color=color, verbose=options.verbose, command=_own_command(), width=width)
        _show(f"{text}\n" if len(models) > 1 else text)
    if len(models) > 1:
        failed = "".join(f"\n  not verified: {report.model}" for report in reports if not report.ok)
        _show(f"{sum(report.ok for report in reports)} of {count(len(reports), 'model')} verified{failed}")
    status = max(report.exit_code for report in reports)
    for path, writer in outputs:
        try:
            write_atomically({Path(path): writer(reports)})
        except OSError as error:  # Go on, so that the other report is still written.
            print(f"verify-arm: error: cannot write {path}: {error.strerror}", file=sys.stderr)
            status = 2
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if os.name != "posix":
        print("verify-arm: error: its workers need Linux or macOS; on Windows, use WSL", file=sys.stderr)
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _terminate_as_interrupt():
            return _run(argv)
    except UsageError as error:
        print(f"verify-arm: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("verify-arm: interrupted", file=sys.stderr)
        return 130

"""What we need from the Ethos-U and VGF backends beyond their public parts."""

import configparser
import contextlib
import copy
import csv
import functools
import hashlib
import re
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from arm_passes.upstream.arm import RELEASE, imported, missing
from arm_passes.upstream.formats.ethos_u_blocks import ALIGNMENT, Block, read_blocks
from arm_passes.upstream.vela_process import VelaRefusal, vela_apart

CAN_SHARE_WEIGHTS = RELEASE >= (1, 5)
"""Whether the Ethos-U runtime can look a block of vela's output up in the program's named data."""

_COMMANDS, _WEIGHTS = "cmd_data", "weight_data"
_PLACEMENT = b"buckets"


@dataclass(frozen=True)
class Compilation:
    """The TOSA of one delegate. The figures are vela's, and None for other targets."""

    tosa: bytes
    weights: bytes | None = None
    scratch_bytes: int | None = None
    fast_scratch_bytes: int | None = None
    cycles: int | None = None


class _Compiled(bytes):
    """Our TOSA. It can bring along the outcome of compiling it, so that vela does not run on it twice."""

    outcome: tuple[Any, Compilation] | None = None


_compilations: ContextVar[dict[bytes, Compilation] | None] = ContextVar("compilations", default=None)


def family_of(compile_spec: Any) -> str | None:
    """The prefix of the class names that go with ``compile_spec``; None if it is no Arm compile spec."""
    classes = {"EthosU": "EthosUCompileSpec", "Vgf": "VgfCompileSpec", "TOSA": "TosaCompileSpec"}
    for family, name in classes.items():
        if isinstance(compile_spec, imported(f"backends.arm.{family.lower()}.compile_spec", name)):
            return family
    return None


def writes_data_files(compile_spec: Any) -> bool:
    """Whether ``compile_spec`` sends blocks of vela's output to files beside the program."""
    placements = getattr(compile_spec, "external_block_placements", None)
    return bool(placements and placements.to_block_placements())


def vela_flag(compile_spec: Any, name: str) -> str | None:
    """The value that ``compile_spec`` gives vela for an option such as ``memory_mode``."""
    flags = dict(each.partition("=")[::2] for each in compile_spec.compiler_flags)
    return flags.get("--" + name.replace("_", "-"))


def strategy_of(delegate: Any) -> str | None:
    """The value of vela's ``--optimise`` that a lowered delegate was compiled with, if it was given one."""
    specs = (bytes(each.value).decode() for each in delegate.compile_specs if each.key == "compile_flags")
    found = re.findall(r"--optimise[= ](\w+)", " ".join(specs))
    return found[-1] if found else None


def with_vela_flag(compile_spec: Any, flag: str) -> Any:
    """A copy that gives vela one more option."""
    compile_spec = copy.copy(compile_spec)
    compile_spec.compiler_flags = [*compile_spec.compiler_flags, flag]
    return compile_spec


def vela_choices(compile_spec: Any, kind: str) -> list[str] | None:
    """The memory modes or system configs in vela's configuration file; None if that is not found."""
    name, parser = vela_flag(compile_spec, "config") or "", configparser.ConfigParser(strict=False)
    if not parser.read(
        [Path(each, "config_files", name) for each in import_module("ethosu").__path__] + [Path(name)]
    ):
        return None
    sections = (each.partition(".") for each in parser.sections())
    family = compile_spec.target.split("-")[1].upper()
    found = [each for prefix, _, each in sections if prefix.lower() == kind]
    if name == "Arm/vela.ini":  # The U55 can write through only one port, so it has no dedicated SRAM.
        found = [each for each in found if family in each or not each.startswith("Ethos")]
        found = [each for each in found if family != "U55" or not each.startswith("Dedicated")]
    return found


def for_method(compile_spec: Any, method: str) -> Any:
    """A copy whose intermediate files go into a subfolder. Their names are the same for each method."""
    compile_spec = copy.copy(compile_spec)
    if compile_spec.path_for_intermediates:
        folder = Path(compile_spec.path_for_intermediates, method)
        folder.mkdir(parents=True, exist_ok=True)
        compile_spec.dump_intermediate_artifacts_to(str(folder))
    return compile_spec


def _read_vela_output(tosa: bytes, folder: Path) -> Compilation:
    summary = max(folder.glob("out_summary_*.csv"), key=lambda path: path.stat().st_mtime_ns, default=None)
    if summary is None:
        raise missing("summary file from vela")
    with summary.open(newline="") as file, np.load(folder / "out_vela.npz") as raw:
        return Compilation(
            tosa,
            weights=raw[_WEIGHTS].tobytes(),
            scratch_bytes=int(raw["scratch_shape"][0]),
            fast_scratch_bytes=int(raw["scratch_fast_shape"][0]),
            cycles=int(float(next(csv.DictReader(file))["cycles_total"])),
        )


def _run_vela(stock: Callable[..., Any], tosa: bytes, compile_spec: Any) -> tuple[Any, Compilation]:
    # Set here and not in the partitioner's spec, which is stored in the program, path and all.
    with tempfile.TemporaryDirectory() as scratch, vela_apart(mends=isinstance(tosa, _Compiled)):
        folder = compile_spec.path_for_intermediates or scratch
        try:
            result = stock(tosa, copy.copy(compile_spec).dump_intermediate_artifacts_to(folder))
        except FileNotFoundError:
            raise RuntimeError("vela refused the graph; it printed the cause to standard output") from None
        return result, _read_vela_output(bytes(tosa), Path(folder, "output"))


def _run_converter(stock: Callable[..., Any], tosa: bytes, *rest: Any) -> tuple[Any, Compilation]:
    return stock(tosa, *rest), Compilation(tosa)


@functools.cache
def _wrap_compiler(family: str) -> Callable[..., Any]:
    """Both backends discard the TOSA that they compile, and Ethos-U's discards vela's estimates too.

    Returns the backend's own function.
    """
    module, name = f"backends.arm.{family.lower()}.backend", f"{family}Backend"
    stock = imported(module, f"{name}._compile_tosa_flatbuffer")
    run: Callable[..., tuple[Any, Compilation]] = _run_vela if family == "EthosU" else _run_converter

    @functools.wraps(stock)
    def compile_tosa(tosa_flatbuffer: bytes, *args: Any, **kwargs: Any) -> Any:
        compilations, outcome = _compilations.get(), getattr(tosa_flatbuffer, "outcome", None)
        if compilations is None and not isinstance(tosa_flatbuffer, _Compiled):
            return stock(tosa_flatbuffer, *args, **kwargs)
        result, compilation = outcome or run(stock, tosa_flatbuffer, *args, **kwargs)
        if compilations is not None:
            compilations[bytes(getattr(result, "processed_bytes", result))] = compilation  # Bytes before 1.5.
        return result

    imported(module, name)._compile_tosa_flatbuffer = staticmethod(compile_tosa)
    return stock


def compiled_ahead(tosa: bytes, compile_specs: list[Any]) -> bytes:
    """Runs vela now, and returns ``tosa`` for the backend. Raises ``VelaRefusal`` if the graph is at fault.

    An error of another kind, such as a wrong option, is left for the backend to raise.
    """
    spec = imported("backends.arm.ethosu", "EthosUCompileSpec")._from_list(compile_specs)
    wants_files, spec.path_for_intermediates = spec.path_for_intermediates, None
    compiled = _Compiled(tosa)
    try:
        outcome = _run_vela(_wrap_compiler("EthosU"), compiled, spec)
    except (VelaRefusal, MemoryError):
        raise
    except Exception as error:
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        if type(error) is RuntimeError and innermost.f_globals["__name__"].startswith("ethosu."):
            raise VelaRefusal(error) from error
        return compiled
    compiled.outcome = None if wants_files else outcome
    return compiled


@contextlib.contextmanager
def recording_compilations(family: str) -> Iterator[Callable[[Any], Compilation]]:
    """Yields a look-up, by ``LoweredBackendModule``, of what this thread compiles meanwhile."""
    compilations: dict[bytes, Compilation] = {}

    def look_up(delegate: Any) -> Compilation:
        compiled = bytes(delegate.processed_bytes)
        if family == "TOSA":
            return Compilation(compiled)
        if compiled not in compilations:
            raise missing(f"call to _compile_tosa_flatbuffer in {delegate.backend_id}")
        return compilations[compiled]

    if family != "TOSA":
        _wrap_compiler(family)
    token = _compilations.set(compilations)
    try:
        yield look_up
    finally:
        _compilations.reset(token)


def commands_of(delegate: Any) -> bytes:
    """What an Ethos-U delegate gives the driver to run."""
    return next(
        each.payload for each in read_blocks(bytes(delegate.processed_bytes)) if each.name == _COMMANDS
    )


def replace_stream(delegate: Any, commands: bytes, weights: bytes) -> None:
    """Gives an Ethos-U delegate other commands, and the constants that they read."""
    new, blocks = {_COMMANDS: commands, _WEIGHTS: weights}, read_blocks(bytes(delegate.processed_bytes))
    delegate._processed_bytes = b"".join(
        each._replace(payload=new.get(each.name, each.payload)).encoded() for each in blocks
    )


def move_weights_to_named_data(delegate: Any) -> None:
    """Makes an Ethos-U delegate refer to its weights by their digest, so that equal ones are stored once.

    ``VelaExternalBlockPlacements`` gives the same bytes, but must be chosen before vela has run, and puts
    the weights in a second file. The runtime looks a key up in the program's own named data as well.
    """
    store, parts = imported("exir._serialize._named_data_store", "NamedDataStore")(), []
    for block in read_blocks(bytes(delegate.processed_bytes)):
        if block.name == _WEIGHTS:
            key = hashlib.sha256(_PLACEMENT + b"\0" + block.payload).hexdigest()
            store.add_named_data(key, block.payload, alignment=ALIGNMENT)
            block = Block(_WEIGHTS, key.encode(), is_key=True)
        parts.append(block.encoded())
    delegate._processed_bytes = b"".join(parts)
    delegate._named_data_store_output = store.get_named_data_store_output()


def with_named_data(stream: bytes, named: dict[str, bytes]) -> list[tuple[str, bytes]]:
    """The blocks of an Ethos-U delegate as the runtime finds them."""
    return [
        (name, named.get(data.decode(), b"") if is_key else data)
        for name, data, is_key in read_blocks(stream)
    ]

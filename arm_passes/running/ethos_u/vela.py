"""Compiles TOSA with vela, without ExecuTorch."""

import contextlib
import io
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from arm_passes.running.ethos_u.stream import Port, Stream


class VelaError(Exception):
    """Vela refused a graph. The message has what it printed."""


def _ports(raw: Any, side: str) -> list[Port]:
    fields = (raw[f"{side}_{field}"].tolist() for field in ("shape", "elem_size", "offset"))
    return [Port(tuple(shape), size, address) for shape, size, address in zip(*fields, strict=True)]


def compile_tosa(tosa: bytes, flags: Sequence[str]) -> Stream:
    """``flags`` are the ``compiler_flags`` of an ``EthosUCompileSpec``."""
    from ethosu.vela import vela

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
        source, result = Path(folder, "graph.tosa"), Path(folder, "graph_vela.npz")
        source.write_bytes(tosa)
        try:
            vela.main([*flags, f"--output-dir={folder}", str(source)])
            raw = np.load(result)
        except (RuntimeError, ValueError, FileNotFoundError) as error:
            raise VelaError(f"{printed.getvalue()}{error}") from error
        with raw:
            blocks = raw["cmd_data"].tobytes(), raw["weight_data"].tobytes()
            sizes = int(raw["scratch_shape"][0]), int(raw["scratch_fast_shape"][0])
            return Stream(*blocks, *sizes, _ports(raw, "input"), _ports(raw, "output"))

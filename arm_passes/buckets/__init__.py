"""Dynamic models on targets that run static shapes only: one method for each shape, in one ``.pte``.

Reading a manifest and picking a method import neither torch nor ExecuTorch; the rest loads on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from arm_passes.buckets.errors import BucketError, ManifestError, NoBucketError
from arm_passes.buckets.manifest import (
    Bucket,
    Buffer,
    Cost,
    Crop,
    Manifest,
    Padding,
    Port,
    Quantization,
    manifest_path,
)
from arm_passes.model.errors import UsageError

if TYPE_CHECKING:
    from arm_passes.buckets.program import BucketedProgram
    from arm_passes.buckets.runner import Runner
    from arm_passes.verification.compile_buckets import compile_buckets

_HOMES = {
    "BucketedProgram": "buckets.program",
    "Runner": "buckets.runner",
    "compile_buckets": "verification.compile_buckets",  # It runs the verifier's pipeline.
}

__all__ = [
    "Bucket",
    "BucketError",
    "BucketedProgram",
    "Buffer",
    "Cost",
    "Crop",
    "Manifest",
    "ManifestError",
    "NoBucketError",
    "Padding",
    "Port",
    "Quantization",
    "Runner",
    "UsageError",
    "compile_buckets",
    "manifest_path",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"arm_passes.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

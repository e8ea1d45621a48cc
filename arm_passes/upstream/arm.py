"""The names that this package takes from ExecuTorch's Arm backend, private ones included."""

import warnings
from importlib import import_module
from typing import Any

import torch

from arm_passes.upstream.release import (
    NEWEST,
    UnsupportedReleaseError,
    UntestedReleaseWarning,
    installed_release,
    supported_range,
)

RELEASE = installed_release()

if RELEASE > NEWEST:
    warnings.warn(
        "arm_passes was tested with {}, not with {}.{}. It checks by name each part that it relies on; "
        "run verify-arm on your model.".format(supported_range(), *RELEASE),
        UntestedReleaseWarning,
        stacklevel=2,
    )


def missing(what: str) -> UnsupportedReleaseError:
    """The error for an assumption about upstream that does not hold."""
    return UnsupportedReleaseError(
        "executorch {}.{} has no {}, which arm_passes relies on; it supports {}".format(
            *RELEASE, what, supported_range()
        )
    )


def imported(module: str, name: str) -> Any:
    """Imports ``executorch.<module>.<name>``. Raises ``UnsupportedReleaseError`` if it does not exist."""
    try:
        found: Any = import_module(f"executorch.{module}")
        for part in name.split("."):
            found = getattr(found, part)
    except (AttributeError, ModuleNotFoundError) as error:
        if isinstance(error, ModuleNotFoundError) and not (error.name or "").startswith("executorch"):
            raise
        raise missing(f"{module}.{name}") from error
    return found


def stock_pass(name: str) -> Any:
    """One of Arm's pass classes."""
    return imported("backends.arm._passes", name)


ArmPass = stock_pass("ArmPass")
ArmPassManager = stock_pass("ArmPassManager")
TosaSpecialDtype = imported("backends.arm.tosa.mapping", "TosaSpecialDtype")
TosaLoweringContext = imported("backends.arm.tosa.specification", "TosaLoweringContext")
TosaValueError = imported("backends.arm.tosa.dialect.lib", "TosaValueError")
current_spec = imported("backends.arm.tosa.specification", "get_context_spec")

TAG = "delegation_tag"  # The key in ``node.meta`` by which exir knows a node's partition.
TABLE_OPERATORS = tuple(imported("backends.arm._passes.insert_table_ops", "TableOps").included_ops())
DISALLOW_TFA = imported("backends.arm.constants", "DISALLOW_TFA_META_KEY")
MATCHED = imported("backends.cortex_m.quantizer.pattern_matcher", "PatternMatcher.Q_PATTERN_MATCHED_KEY")
ANNOTATION_INFO = imported("backends.arm.common.annotation_meta", "ArmAnnotationInfo.CUSTOM_META_KEY")
# The operators that Arm's quantizer annotates, or takes apart itself.
QUANTIZABLE = {
    *(
        each
        for pattern in imported("backends.arm.quantizer.quantizer_support", "TOSA_QUANTIZER_SUPPORT_DICT")
        for each in pattern
    ),
    *imported("backends.arm.quantizer.arm_quantizer_utils", "SharedQspecQuantizer.SHARED_QSPEC_OPS_DEFAULT"),
}
FLOAT_OPERATORS = imported(
    "backends.arm.operator_support.tosa_profile_supported_op_lists", "TOSA_PRO_FP_SupportList"
)
SPECIAL_DTYPE = TosaSpecialDtype.meta_key()
QUANTIZE_OPS = imported("backends.arm.constants", "Q_OPS")
DEQUANTIZE_OPS = imported("backends.arm.constants", "DQ_OPS")

_ops = imported("exir.dialects._ops", "ops")
edge = _ops.edge.aten
tosa = _ops.backend.tosa
CAST = _ops.edge.dim_order_ops._to_dim_order_copy.default
BATCH_NORM = edge._native_batch_norm_legit_no_training.default
ANTIALIASED_RESIZES = torch.ops.aten._upsample_bicubic2d_aa.vec, torch.ops.aten._upsample_bilinear2d_aa.vec
QUANTIZE = _ops.edge.quantized_decomposed.quantize_per_tensor.default
DEQUANTIZE = _ops.edge.quantized_decomposed.dequantize_per_tensor.default


class SaturatingConv(stock_pass("RewriteConvPass")):  # type: ignore[misc]
    """Arm's ``RewriteConvPass`` hands a 16-bit result to an addition without clipping it."""

    def _insert_a16w8_output_branches(self, *args: Any, **kwargs: Any) -> None:
        """Leaves each reader with the clipped result."""

    def _has_int32_rescale_user(self, node: Any) -> bool:
        """The same for executorch 1.4."""
        return False


class ExactLayoutCasts(stock_pass("InsertDataLayoutCastsPass")):  # type: ignore[misc]
    """Moves int16 values as float32. Arm's pass uses fp16, which holds only 11 of their bits."""

    _int_to_fp_map: Any = imported("backends.arm._passes", "InsertDataLayoutCastsPass._int_to_fp_map") | {
        torch.int16: torch.float32
    }


def aten_op(target: Any) -> Any:
    """The torch operator behind an edge or TOSA operator; any other target as it is."""
    return getattr(target, "_op", target) if "executorch" in type(target).__module__ else target

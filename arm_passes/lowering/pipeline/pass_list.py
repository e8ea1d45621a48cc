"""How our pass list differs from Arm's. Stock passes are named, so that the tables read as data."""

import copy
import enum
from typing import Any

from arm_passes import passes
from arm_passes.passes.accumulators import SplitLongSumsPass
from arm_passes.passes.aliases import RespellAliasesPass
from arm_passes.passes.arange import DecomposeDynamicArangePass
from arm_passes.passes.attention import DecomposeMaskedAttentionPass
from arm_passes.passes.avg_pool import RewriteDynamicAvgPoolPass
from arm_passes.passes.batch_norm import DecomposeBatchNormPass
from arm_passes.passes.ceil_pool import PadCeilModePoolPass
from arm_passes.passes.channels_last import NormalizeDelegateIOLayoutPass
from arm_passes.passes.composites import RespellCompositesPass
from arm_passes.passes.constant_folding import ConstantFoldingPass
from arm_passes.passes.cumsum import DecomposeDynamicCumsumPass
from arm_passes.passes.elementary import DecomposeElementaryPass, GuardSquareRootsPass
from arm_passes.passes.exact_slice import ClampSliceBoundsPass
from arm_passes.passes.exact_tables import ExactTablesPass
from arm_passes.passes.gather import DecomposeDynamicIndexPass, DecomposeGatherPass, WrapNegativeIndicesPass
from arm_passes.passes.half_precision import AccumulateInFloat32Pass, ComputeInFloat32Pass
from arm_passes.passes.infinities import ReplaceInfAndLimitValuesPass
from arm_passes.passes.int64 import NarrowInt64Pass
from arm_passes.passes.integers import InsertDataLayoutCastsPass, IntegersInFloatPass, LateIntegersInFloatPass
from arm_passes.passes.keep_for_quantization import KeepSizeDependentOpsPass, UseScalarOverloadsPass
from arm_passes.passes.layout.optimize import OptimizeLayoutPass
from arm_passes.passes.linear_resize import LinearResizeAsBilinearPass
from arm_passes.passes.long_pads import SplitLongPadsPass
from arm_passes.passes.max_pool import RewriteDynamicMaxPoolPass
from arm_passes.passes.mean import DecomposeDynamicMeanPass
from arm_passes.passes.moved_scales import RescaleAfterMovesPass
from arm_passes.passes.own_weights import OwnWeightsPass
from arm_passes.passes.pad import RewriteDynamicPadPass
from arm_passes.passes.promotion import CastBeforeSumPass, CompareIntegersPass, PromoteOperandsPass
from arm_passes.passes.quantized_activation import FuseQuantizedActivationPass
from arm_passes.passes.quantized_scaling import LowerQuantizedScalingPass
from arm_passes.passes.rank_zero import KeepRankZeroPass
from arm_passes.passes.resize import DecomposeDynamicResizePass
from arm_passes.passes.rewrite import Rewrite
from arm_passes.passes.roll import DecomposeDynamicRollPass
from arm_passes.passes.rounding import RoundLikeTorchPass
from arm_passes.passes.shape_operators import LowerSizesToShapesPass
from arm_passes.passes.size_values import LowerSizeValuesPass
from arm_passes.passes.slice import ClampStridedSlicePass, RewriteDynamicSlicePass
from arm_passes.passes.slice_scatter import DecomposeDynamicSliceScatterPass
from arm_passes.passes.split import DecomposeDynamicSplitPass
from arm_passes.passes.stock_limits import StockLimits
from arm_passes.passes.transposed_conv import SplitTransposedConvPass, TransposedConvAsTwoDimensionalPass
from arm_passes.passes.unquantizable import KeepUnquantizablePass
from arm_passes.passes.variance import DecomposeDynamicVariancePass
from arm_passes.passes.window_pools import DecomposeAdaptivePoolPass, DecomposeDilatedMaxPoolPass
from arm_passes.passes.writes import RemoveWritesPass
from arm_passes.upstream.arm import missing, stock_pass
from arm_passes.upstream.hooks import stock_backend_passes
from arm_passes.upstream.older_releases import ABSENT_PASSES, FIRST_VIEW_OR_PAD_PASS


class Pipeline(enum.Enum):
    """Arm's three pipelines."""

    ANNOTATION = "annotation"
    PRE_DECOMPOSITION = "pre-decomposition"
    BACKEND = "backend"


# Each takes the place of the stock pass of the same name.
REPLACED = (
    passes.ConvertFullLikeToFullPass,
    passes.DecomposeLinearPass,
    passes.DecomposeSelectPass,
    passes.InsertDynamicPaddingPass,
    passes.RewriteConvPass,
    passes.SizeAdjustInputPass,
    FuseQuantizedActivationPass,
    InsertDataLayoutCastsPass,
    NormalizeDelegateIOLayoutPass,
)
REPLACED_BEFORE_QUANTIZATION = (
    ConstantFoldingPass,
    ReplaceInfAndLimitValuesPass,
)

# These run before Arm's quantizer first looks at a model, so that it knows their results.
PREPARATION = (
    RemoveWritesPass,
    RespellAliasesPass,
    ClampSliceBoundsPass,
    ComputeInFloat32Pass,
    RespellCompositesPass,
    PadCeilModePoolPass,
    LinearResizeAsBilinearPass,
    DecomposeDynamicSliceScatterPass,
    SplitTransposedConvPass,
    CompareIntegersPass,
    PromoteOperandsPass,
    CastBeforeSumPass,
)

# Each group runs before the first stock pass of that name.
ADDED: dict[Pipeline, dict[str, tuple[type, ...]]] = {
    Pipeline.ANNOTATION: {
        "RemoveGraphAssertsPass": (KeepUnquantizablePass,),
        "DecomposeEmbeddingPass": (NarrowInt64Pass,),
        "FoldScalarMulIntoConvPass": (OwnWeightsPass,),
        "DecomposeScaledDotProductAttentionPass": (DecomposeMaskedAttentionPass,),
        "ScalarsToAttributePass": (KeepRankZeroPass,),
    },
    Pipeline.BACKEND: {
        # Before any stock pass has changed an operator that the partitioner was asked about.
        "FuseQuantizedActivationPass": (
            CastBeforeSumPass,
            AccumulateInFloat32Pass,
            CompareIntegersPass,
            ExactTablesPass,
            DecomposeElementaryPass,
            RoundLikeTorchPass,
            TransposedConvAsTwoDimensionalPass,
            PadCeilModePoolPass,
            ClampStridedSlicePass,
            DecomposeAdaptivePoolPass,
            DecomposeDilatedMaxPoolPass,
            DecomposeDynamicCumsumPass,
            DecomposeDynamicResizePass,
            DecomposeDynamicRollPass,
            WrapNegativeIndicesPass,
            DecomposeDynamicIndexPass,
            DecomposeGatherPass,
            IntegersInFloatPass,
            RescaleAfterMovesPass,
        ),
        "DecomposeMeanDimPass": (LowerQuantizedScalingPass,),
        "FuseBatchNorm2dPass": (DecomposeBatchNormPass,),
        "DecomposeSqrtPass": (GuardSquareRootsPass,),
        "FoldScalarMulIntoConvPass": (OwnWeightsPass,),
        "RewriteConvPass": (SplitLongSumsPass,),
        FIRST_VIEW_OR_PAD_PASS: (SplitLongSumsPass, LateIntegersInFloatPass),
    },
}
ADDED_IF_DYNAMIC: dict[Pipeline, dict[str, tuple[type, ...]]] = {
    Pipeline.ANNOTATION: {
        "DecomposeVarPass": (DecomposeDynamicVariancePass,),
        "DecomposeMeanDimPass": (KeepSizeDependentOpsPass,),
        "DeduplicateGetAttrPass": (UseScalarOverloadsPass,),
    },
    Pipeline.BACKEND: {
        "DecomposeVarPass": (DecomposeDynamicVariancePass,),
        "DecomposeMeanDimPass": (DecomposeDynamicMeanPass, LowerSizeValuesPass),
        "ConvertSplitToSlicePass": (DecomposeDynamicSplitPass, DecomposeDynamicSliceScatterPass),
        "DecomposeDynamicFullPass": (DecomposeDynamicArangePass,),
        # TOSA operators check dtypes, and a traced int8 value passes for float until the tables are in.
        "RewriteMaxPool2dPass": (RewriteDynamicAvgPoolPass, RewriteDynamicMaxPoolPass),
        FIRST_VIEW_OR_PAD_PASS: (RewriteDynamicSlicePass, RewriteDynamicPadPass, OptimizeLayoutPass),
    },
}

DROPPED = {
    # These narrow values that do not fit, and indices that must stay int64. NarrowInt64Pass does their work.
    Pipeline.ANNOTATION: {
        "ConvertInt64ConstOpsToInt32Pass",
        "ConvertInt64OutputOpsToInt32Pass",
        "InsertInt32CastsAfterInt64PlaceholdersPass",
    },
    # It drops the saturation between two int8 operators, and so departs from the quantized model.
    Pipeline.BACKEND: {"FuseConsecutiveRescalesPass"},
}
DROPPED_IF_DYNAMIC = {
    Pipeline.ANNOTATION: {
        # It leaves an edge operator, which cannot be quantized. The backend pipeline runs it again.
        "DecomposeDynamicFullPass",
    },
    Pipeline.BACKEND: {
        # These branch on sizes. The slice and average-pool rewrites above do their work.
        "DecomposeAvgPool2dPass",
        "DecomposeStridedSliceCopyPass",
        "RewriteAvgPool2dPass",
        "RewriteHighRankSingletonPermutePass",  # It branches on sizes, to spare vela a high rank.
        # These take size nodes for tensors. OptimizeLayoutPass does their work.
        "CanonicalizeViewCopyPermutePass",
        "FuseIdenticalInputTransformsPass",
        "PropagateViewCopyPermuteDownPass",
        "PropagateViewCopyPermuteUpPass",
        # LowerSizesToShapesPass does their work, last, so that no other pass meets a shape operator.
        "DeduplicateConstShapesPass",
        "FuseConsecutiveConcatShapesPass",
        "InsertConstShapesPass",
        "ResolveViewCopyInferredDimPass",
        "SymbolicToTosaShapesPass",
    },
}


def backend_rewrites() -> list[type[Rewrite]]:
    """The passes that the partitioner asks."""
    groups = (*ADDED[Pipeline.BACKEND].values(), *ADDED_IF_DYNAMIC[Pipeline.BACKEND].values())
    listed = dict.fromkeys((*REPLACED, *(each for group in groups for each in group), StockLimits))
    return [each for each in listed if issubclass(each, Rewrite)]


def _as_subclass(stock: Any, ours: type) -> Any:
    """With the settings that Arm's pass manager gave the stock pass."""
    corrected = copy.copy(stock)
    corrected.__class__ = ours
    return corrected


def corrected_passes(stock: list[Any], pipeline: Pipeline, dynamic: bool) -> list[Any]:
    """Our version of a list that Arm's pass manager has finished building."""
    ours = REPLACED if pipeline is Pipeline.BACKEND else REPLACED_BEFORE_QUANTIZATION
    replaced = {stock_pass(cls.__name__): cls for cls in ours}
    dropped = DROPPED.get(pipeline, set()) | (DROPPED_IF_DYNAMIC.get(pipeline, set()) if dynamic else set())
    for name in dropped - ABSENT_PASSES:  # Under a new name it would run after all.
        stock_pass(name)
    added = dict(ADDED.get(pipeline, {}))
    for name, group in ADDED_IF_DYNAMIC.get(pipeline, {}).items() if dynamic else ():
        added[name] = added.get(name, ()) + group
    corrected = []
    for each in stock:
        name = type(each).__name__
        corrected += [cls() for cls in added.pop(name, ())]
        if type(each) in replaced:
            corrected.append(_as_subclass(each, replaced[type(each)]))
        elif name not in dropped:
            corrected.append(each)
    if added:
        raise missing(f"{' or '.join(added)} in its {pipeline.value} pipeline")
    if dynamic and pipeline is Pipeline.BACKEND:
        corrected += [SplitLongPadsPass(), LowerSizesToShapesPass()]
    return corrected


def pass_list(compile_spec: Any, *, dynamic: bool = True) -> list[type]:
    """The classes of the passes that lower a delegate for ``compile_spec``, in order.

    Arm's skip settings and registered insertions are applied.
    """
    stock = stock_backend_passes(compile_spec)
    return [type(each) for each in corrected_passes(stock, Pipeline.BACKEND, dynamic)]

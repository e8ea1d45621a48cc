"""How our pass list differs from Arm's. Stock passes are named, so that the tables read as data."""

import enum
from typing import Any

from arm_passes import passes
from arm_passes.passes.arange import DecomposeDynamicArangePass
from arm_passes.passes.avg_pool import RewriteDynamicAvgPoolPass
from arm_passes.passes.int64_constants import NarrowDynamicConstantsPass
from arm_passes.passes.keep_for_quantization import KeepSizeDependentOpsPass, UseScalarOverloadsPass
from arm_passes.passes.layout.optimize import OptimizeLayoutPass
from arm_passes.passes.max_pool import RewriteDynamicMaxPoolPass
from arm_passes.passes.mean import DecomposeDynamicMeanPass
from arm_passes.passes.pad import RewriteDynamicPadPass
from arm_passes.passes.quantized_activation import FuseQuantizedActivationPass
from arm_passes.passes.quantized_scaling import LowerQuantizedScalingPass
from arm_passes.passes.shape_operators import LowerSizesToShapesPass
from arm_passes.passes.size_values import LowerSizeValuesPass
from arm_passes.passes.slice import RewriteDynamicSlicePass
from arm_passes.passes.slice_scatter import DecomposeDynamicSliceScatterPass
from arm_passes.passes.split import DecomposeDynamicSplitPass
from arm_passes.passes.variance import DecomposeDynamicVariancePass
from arm_passes.upstream.arm import ArmPassManager, missing, stock_pass
from arm_passes.upstream.older_releases import FIRST_VIEW_OR_PAD_PASS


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
)

# Each group runs before the first stock pass of that name.
ADDED: dict[Pipeline, dict[str, tuple[type, ...]]] = {
    Pipeline.BACKEND: {"DecomposeMeanDimPass": (LowerQuantizedScalingPass,)},
}
ADDED_IF_DYNAMIC: dict[Pipeline, dict[str, tuple[type, ...]]] = {
    Pipeline.ANNOTATION: {
        "ConvertInt64ConstOpsToInt32Pass": (NarrowDynamicConstantsPass,),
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
        # It drops the saturation between two int8 operators, and so departs from the quantized model.
        "FuseConsecutiveRescalesPass",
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


def corrected_passes(stock: list[Any], pipeline: Pipeline, dynamic: bool) -> list[Any]:
    """Our version of a list that Arm's pass manager has finished building."""
    replaced = {stock_pass(cls.__name__): cls for cls in REPLACED if pipeline is Pipeline.BACKEND}
    dropped = DROPPED_IF_DYNAMIC.get(pipeline, set()) if dynamic else set()
    added = dict(ADDED.get(pipeline, {}))
    for name, group in ADDED_IF_DYNAMIC.get(pipeline, {}).items() if dynamic else ():
        added[name] = added.get(name, ()) + group
    corrected = []
    for each in stock:
        name = type(each).__name__
        corrected += [cls() for cls in added.pop(name, ())]
        if type(each) in replaced:
            program = [each.exported_program] if hasattr(each, "exported_program") else []
            corrected.append(replaced[type(each)](*program))
        elif name not in dropped:
            corrected.append(each)
    if added:
        raise missing(f"{' or '.join(added)} in its {pipeline.value} pipeline")
    if dynamic and pipeline is Pipeline.BACKEND:
        corrected.append(LowerSizesToShapesPass())
    return corrected


def pass_list(compile_spec: Any, *, dynamic: bool = True) -> list[type]:
    """The classes of the passes that lower a delegate for ``compile_spec``, in order.

    Arm's skip settings and registered insertions are applied.
    """
    import torch

    manager = ArmPassManager(compile_spec)
    manager._transform = lambda program, graph_module: graph_module  # Build the list; run nothing.
    program = torch.export.export(torch.nn.Identity(), (torch.zeros(1),))
    manager.transform_to_backend_pipeline(program, program.graph_module)
    return [type(each) for each in corrected_passes(manager.passes, Pipeline.BACKEND, dynamic)]

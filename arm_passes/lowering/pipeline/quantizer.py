"""Drop-in replacements for Arm's three quantizers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from executorch.backends.arm import quantizer as stock
from torch.fx import GraphModule, Node, map_arg
from torchao.quantization.pt2e.quantizer import QuantizationAnnotation
from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY

from arm_passes.lowering.pipeline import driver
from arm_passes.lowering.pipeline.calibration import (
    at_convert,
    keep_initial_state,
    prepare_branches,
    rejoin_state,
)
from arm_passes.lowering.pipeline.large_biases import keep_biases_whole
from arm_passes.lowering.pipeline.output_joins import separate_output_joins
from arm_passes.lowering.pipeline.shared_ranges import add_gauges
from arm_passes.lowering.pipeline.small_factors import refine_small_factors
from arm_passes.lowering.pipeline.tied_sizes import keep_sizes_tied
from arm_passes.lowering.pipeline.training import prepare_training, remove_bookmarks
from arm_passes.passes.base.nodes import aten, result_of
from arm_passes.passes.base.reductions import scales_by_size
from arm_passes.passes.masks.infinities import holders_of_infinity
from arm_passes.passes.pipeline import Stage, When
from arm_passes.passes.prepare.branch_constants import lift_branch_constants
from arm_passes.passes.prepare.unquantizable import exceeds_float32, unquantizable
from arm_passes.symbolic.canonical import is_size_node, reroot_sizes
from arm_passes.symbolic.declared import declare_ranges, shape_env_of
from arm_passes.symbolic.guards import no_new_guards
from arm_passes.symbolic.ranges import example_value
from arm_passes.symbolic.raw import all_nodes, graph_modules
from arm_passes.upstream.arm import ANNOTATION_INFO, DISALLOW_TFA, MATCHED
from arm_passes.upstream.hooks import HookedQuantizer
from arm_passes.upstream.seams import after_prepare, is_preparing_to_train
from arm_passes.upstream.shared_observers import root_groups_at_own_specs
from arm_passes.upstream.torch_private import INPUT_CHECK
from arm_passes.upstream.tracing.retrace import with_generated_code


def _unknown(*args: Any, **kwargs: Any) -> None:
    """An operator that no annotator knows."""


def _adaptive_maximum_of(node: Node) -> Node | None:
    """The adaptive max pool whose values ``node`` gives. Arm's annotators know no such pair of results."""
    pool = next(iter(node.all_input_nodes), node)
    return pool if pool.target is aten.adaptive_max_pool2d.default and result_of(pool) is node else None


def _with_example_sizes(node: Node) -> Any:
    return map_arg(
        (node.args, node.kwargs), lambda each: example_value(each.meta["val"]) if is_size_node(each) else each
    )


@contextmanager
def _as_arm_may_see_it(model: GraphModule) -> Iterator[None]:
    """Hides from Arm's annotators what must stay float, and size nodes, which they would take for tensors."""
    saved, in_float = [], unquantizable(model)
    for node in all_nodes(model):
        if node.op != "call_function":
            continue
        before = node.target, node.args, node.kwargs
        if is_size_node(node):
            node.args = ()
        elif node in in_float:
            node.target = _unknown
            node.args, node.kwargs = _with_example_sizes(node)
            node.meta["custom"] = {
                k: v for k, v in node.meta.get("custom", {}).items() if k != ANNOTATION_INFO
            }
        elif pool := _adaptive_maximum_of(node):
            node.target, node.args = aten.log.default, pool.args[:1]
        elif scales_by_size(node):
            # Any operator whose input and output are observed separately would do.
            node.target, node.args, node.kwargs = aten.log.default, node.args[:1], {}
        elif any(map(is_size_node, node.all_input_nodes)):
            node.args, node.kwargs = _with_example_sizes(node)
        else:
            continue
        saved.append((node, before))
    try:
        with no_new_guards(shape_env_of(model)):
            yield
    finally:
        for node, before in saved:
            node.target, node.args, node.kwargs = before
            if (pool := _adaptive_maximum_of(node)) and (annotation := node.meta.get(Q_ANNOTATION_KEY)):
                pool.meta.setdefault(
                    Q_ANNOTATION_KEY, QuantizationAnnotation(annotation.input_qspec_map, _annotated=True)
                )
                annotation.input_qspec_map = {}


def _remove_checks(model: GraphModule) -> None:
    """Removes export's assertions: Arm's passes cannot retrace some, and our rewrites would break others."""
    for module in graph_modules(model):
        for node in list(module.graph.nodes):
            if node.target in (INPUT_CHECK, aten._assert_tensor_metadata.default):
                module.graph.erase_node(node)
        module.recompile()


def _pass_over_computed_fills(model: GraphModule) -> None:
    """Before its passes, Arm annotates on trial, which fails on a fill whose value is a node."""
    for node in model.graph.find_nodes(op="call_function", target=aten.full.default):
        if is_size_node(node.args[1]):
            node.meta[MATCHED] = True  # Arm removes both marks after its passes.
            node.meta.setdefault(DISALLOW_TFA, False)


class _Corrected(HookedQuantizer):
    """What the three quantizers add to their stock classes."""

    facts = When.ALWAYS  # Those that the recipe brings.

    def transform_for_annotation(self, model: GraphModule) -> GraphModule:
        _remove_checks(model)
        if shape_env := shape_env_of(model):
            declare_ranges(shape_env, dict(getattr(model, "range_constraints", {})))
        facts, self.folds_are_due = When.INFERENCE if self.folds_are_due else When.ALWAYS, False
        if is_preparing_to_train():
            facts = When.TRAINING
        with driver.correcting(Stage.ANNOTATION, model):
            model = driver.run_stage(Stage.FUNCTIONAL, model, facts)
            for module in graph_modules(model):
                self.mark_excluded(module)
            model = driver.run_stage(Stage.PREPARATION, model, facts | self.facts)
            # A size query on an intermediate tensor would break the patterns that Arm looks for.
            for module in graph_modules(model):
                if reroot_sizes(module.graph):
                    module.recompile()
            _pass_over_computed_fills(model)
            return with_generated_code(rejoin_state(super().transform_for_annotation(model)))

    def annotate(self, model: GraphModule) -> Any:
        remove_bookmarks(model)
        with _as_arm_may_see_it(model):
            annotated = super().annotate(model)
        refine_small_factors(model)
        separate_output_joins(model)
        root_groups_at_own_specs(model.graph)
        # Arm annotates every output, even one that cannot be quantized.
        if annotation := model.graph.output_node().meta.get(Q_ANNOTATION_KEY):
            infinite = holders_of_infinity(model)
            annotation.input_qspec_map = {
                k: v
                for k, v in annotation.input_qspec_map.items()
                if not exceeds_float32(k) and k not in infinite
            }
        return annotated

    def validate(self, model: GraphModule) -> None:
        with _as_arm_may_see_it(model):
            super().validate(model)
        keep_initial_state(model)
        keep_sizes_tied(model)
        if is_preparing_to_train():
            prepare_training(model)  # Branches stay in float: autograd cannot pass their observers.
        else:
            keep_biases_whole(model)
            after_prepare(model, add_gauges)
            if not self.stock_prepares_branches:
                prepare_branches(model, self)
        if len(graph_modules(model)) > 1 and not self.stock_prepares_branches:
            at_convert(model, "constants", lift_branch_constants)  # Last, once the branches are converted.

    def with_branches_converted(self, model: GraphModule) -> GraphModule:
        lift_branch_constants(model)
        return model


class TOSAQuantizer(_Corrected):
    """Arm's ``TOSAQuantizer``, for models with dynamic shapes too."""


class EthosUQuantizer(_Corrected, stock.EthosUQuantizer):
    """Arm's ``EthosUQuantizer``, for models with dynamic shapes too."""


class VgfQuantizer(_Corrected, stock.VgfQuantizer):
    """Arm's ``VgfQuantizer``, for models with dynamic shapes too."""

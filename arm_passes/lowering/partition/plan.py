"""Decides which operators of one program are delegated, and checks that by lowering them in a dry run."""

import bisect
import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from executorch.exir.backend.utils import WhyNoPartitionReporter
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.passes.operator_support import OperatorSupportBase

from arm_passes.lowering.fallback import cpu_operator, is_operator
from arm_passes.lowering.faults import EXPECTED, warn_of_bug
from arm_passes.lowering.marks import MARK, DryRunResults, Mark
from arm_passes.lowering.partition.boundaries import close_partitions
from arm_passes.lowering.partition.cycles import split_cycles
from arm_passes.lowering.partition.dry_run import Failure, failure_of, try_partitions
from arm_passes.lowering.partition.late_checks import late_reasons
from arm_passes.lowering.partition.mistraced import mistraced_nodes
from arm_passes.lowering.partition.reasons import with_remedy
from arm_passes.lowering.partition.support import backend_rewrites, is_supported_by_us
from arm_passes.lowering.partition.suspects import isolate, kind_of, like_those_that_failed
from arm_passes.lowering.partition.twin import static_twin
from arm_passes.lowering.pipeline import driver
from arm_passes.lowering.pipeline.pass_list import facts_of
from arm_passes.lowering.provenance import named_nodes
from arm_passes.lowering.records import CpuOperator
from arm_passes.passes.base.builder import tracing
from arm_passes.passes.base.nodes import dtype_of, is_tensor
from arm_passes.passes.pipeline import Stage, When
from arm_passes.symbolic import NoProducerError
from arm_passes.symbolic.canonical import has_dynamic_shapes, reroot_sizes, touches_dynamic
from arm_passes.symbolic.declared import added_guards, shape_env_of
from arm_passes.symbolic.names import dimension_names, in_plain_words
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream import exir
from arm_passes.upstream.arm import TAG, TosaLoweringContext
from arm_passes.upstream.older_releases import with_release_needed


def _constants_for_dynamic_nodes(program: ExportedProgram) -> dict[Node, str]:
    """The operators on weights alone whose results go to dynamic operators."""
    constant: set[Node] = set()
    feeding: dict[Node, str] = {}
    user_inputs = set(program.graph_signature.user_inputs)
    for node in program.graph.nodes:
        if node.name not in user_inputs and constant.issuperset(node.all_input_nodes):
            constant.add(node)
    for node in sorted(constant, reverse=True):
        if any(user in feeding or (user.op != "output" and touches_dynamic(user)) for user in node.users):
            feeding[node] = "it only prepares a constant for an operator on the CPU"
    return feeding


class _Support(OperatorSupportBase):
    """Asks our passes, then Arm's checks (on the static twin of the node), then the user's checks."""

    def __init__(self, plan: "Plan", stock: OperatorSupportBase, reporter: Any) -> None:
        self.plan, self.stock, self.reporter = plan, stock, reporter

    def is_node_supported(self, submodules: Any, node: Node) -> bool:
        original = self.plan.originals.get(node, node)
        reason = self.plan.why_declined(original)
        if reason is None and original not in self.plan.supported:
            try:
                if not self.stock.is_node_supported(submodules, node):
                    return False
            except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
                reason = f"Arm's support check failed on it with {error!r}"
        if reason is None:
            refusing = (c for c in self.plan.user_checks if not c.is_node_supported(submodules, original))
            if (check := next(refusing, None)) is None:
                return True
            reason = f"Rejected by {type(check).__name__}"
        self.reporter.report_reject(node, reason)
        return False


class Plan:
    """One program's partitioning. Arm's tagging asks ``support`` about each node."""

    def __init__(self, partitioner: Any, program: ExportedProgram, why_no_dynamic: str | None) -> None:
        self.program, self.why_no_dynamic = program, why_no_dynamic
        self.spec, self.delegation = partitioner.tosa_spec, partitioner.delegation_spec
        self.user_checks = list(partitioner.additional_checks or ())
        # A guard can fix a size, and then no node shows that it was ever dynamic.
        self.is_narrowed = bool(added_guards(shape_env_of(program.graph_module)))
        self.is_dynamic = self.is_narrowed or any(
            has_dynamic_shapes(module.graph) for module in graph_modules(program.graph_module)
        )
        self.names = dimension_names(program)
        self.originals: dict[Node, Node] = {}
        self.failed: dict[Node, Failure] = {}
        self.reasons: dict[Node, str] = {}
        self.tags: dict[str, Any] = {}
        flags = {each.key: each.value for each in self.delegation.compile_specs}.get("compile_flags", b"")
        facts = facts_of(self.delegation.backend_id.removesuffix("Backend"), bytes(flags).decode().split())
        facts |= partitioner.grouping
        self.results, self.rewrites = DryRunResults(facts=facts), backend_rewrites(program, facts)
        self.supported: set[Node] = set()
        self.ruled_out = self._never_delegated()

    def _never_delegated(self) -> dict[Node, str]:
        reasons = _constants_for_dynamic_nodes(self.program) if self.why_no_dynamic else {}
        for module in graph_modules(self.program.graph_module):
            reasons |= mistraced_nodes(module.graph)
        return reasons

    def why_declined(self, node: Node) -> str | None:
        """Our reason to keep ``node`` on the CPU, if we have one."""
        if node in self.failed:
            return self.failed[node].reason
        if node.op == "get_attr":  # A branch of a cond stays on the CPU if the cond does.
            return next(filter(None, map(self.why_declined, node.users)), None)
        if node in self.ruled_out or node.op != "call_function":
            return self.ruled_out.get(node)
        if self.why_no_dynamic and (self.is_narrowed or touches_dynamic(node)):
            return self.why_no_dynamic
        try:
            with TosaLoweringContext(self.spec):
                if is_supported_by_us(node, self.rewrites):
                    self.supported.add(node)
        except EXPECTED as refusal:
            return str(refusal)
        except Exception as error:
            self.failed[node] = Failure([], f"a check failed: {error!r}", "the partitioner", type(error))
            warn_of_bug(error, f"the check of {node.name}")
            return self.failed[node].reason
        return None

    def support(self, stock: OperatorSupportBase, reporter: WhyNoPartitionReporter) -> OperatorSupportBase:
        """Wraps Arm's operator support."""
        return _Support(self, stock, reporter)

    def tag(self, tag_module: Callable[[GraphModule], set[str]], rejected: dict[Node, str]) -> set[str]:
        """Tags and marks the program's nodes, and leaves its graph as it is."""
        root = self.program.graph_module
        for _, node in named_nodes(root):
            if node.meta.get(TAG) in self.tags:
                del node.meta[TAG]
                node.meta.pop(MARK, None)
        self.originals, self.supported = {}, set()
        tags = tag_module(static_twin(root, self.originals) if self.is_dynamic else root)
        for twin, node in self.originals.items():
            if TAG in twin.meta:
                node.meta[TAG] = twin.meta[TAG]
        for module in graph_modules(root):
            tags = split_cycles(module.graph, tags)
        for name, node in named_nodes(root):
            if node.meta.get(TAG) in tags:
                node.meta[MARK] = Mark(name, self.results)
        self.reasons = {self.originals.get(node, node): why for node, why in rejected.items()}
        self.tags = dict.fromkeys(tags, self.delegation)
        return tags

    def _cpu_operator(self, node: Node) -> CpuOperator:
        reason = self.reasons.get(node, "it takes or gives float values next to a quantized delegate")
        if node not in self.failed:
            reason = with_remedy(reason, node, self.program)
        if node in self.failed or not self.why_declined(node):
            reason = with_release_needed(reason, node, self.spec)
        reason = in_plain_words(reason, self.names)
        return cpu_operator(node, reason, self.failed[node].pass_name if node in self.failed else None)

    def cpu_operators(self) -> tuple[CpuOperator, ...]:
        """Each operator that is not delegated."""
        return tuple(map(self._cpu_operator, _undelegated(self.program.graph_module)))

    def _close(self, program: ExportedProgram, tags: Collection[str]) -> None:
        for module in graph_modules(program.graph_module) if self.is_dynamic else ():
            with tracing(module) as fake_mode:
                reroot_sizes(module.graph)
                close_partitions(module.graph, set(tags), self.spec, fake_mode)
            module.recompile()
        exir.tag_constants(program)

    def _try(self, alone: Collection[Collection[str]] = ()) -> list[Failure]:
        """Lowers the partitions, or else each of the groups of operators that are named ``alone``."""
        copy = exir.copy_sharing_weights(self.program)
        tags = dict.fromkeys(isolate(copy, alone), self.delegation) if alone else self.tags
        try:
            self._close(copy, tags)
        except NoProducerError as error:
            return [failure_of(error, None, [])]
        return try_partitions(
            copy, tags, self.delegation, DryRunResults(facts=self.results.facts) if alone else self.results
        )

    def _narrowed_down(self, failure: Failure, nodes: dict[str, Node]) -> list[Failure]:
        """If ``failure`` blames a whole partition, lowers its operators one by one to find those at fault.

        If they fail only together, it blames the first operator whose addition to those before it fails.
        """
        names = [name for name in failure.origins if name in nodes]
        kinds = {kind_of(nodes[name]): name for name in names}
        if len(kinds) < 2:
            return [failure]
        if alone := list(filter(failure.is_like, self._try([[name] for name in kinds.values()]))):
            return alone

        def fails_up_to(last: int) -> bool:
            return any(map(failure.is_like, self._try([names[: last + 1]])))

        last = bisect.bisect_left(range(len(names)), True, key=fails_up_to)
        return [dataclasses.replace(failure, origins=names[last : last + 1] or names)]

    def wait_for_exir(self, settle: Callable[[ExportedProgram, dict[str, Any]], None]) -> None:
        """Has ``settle`` called once the program may be edited."""
        self.results.settle = settle
        self.program.graph.output_node().meta[MARK] = Mark("", self.results)
        for node in self.program.graph.find_nodes(op="placeholder"):
            # exir would copy a shared constant for partitions that may yet change.
            if any(user.meta.get(TAG) != node.meta.get(TAG) for user in node.users):
                node.meta.pop(TAG, None)

    def _adopt(self, program: ExportedProgram, tags: dict[str, Any]) -> None:
        """Continues from exir's program and tags, which a partitioner that wraps ours may have changed."""
        nodes = dict(named_nodes(program.graph_module))
        same = {node: nodes[name] for name, node in named_nodes(self.program.graph_module) if name in nodes}
        self.ruled_out = {same[node]: why for node, why in self.ruled_out.items() if node in same}
        self.program, self.tags, self.rewrites = program, {}, backend_rewrites(program, self.results.facts)
        del program.graph.output_node().meta[MARK]
        for node in (each for each in nodes.values() if each.op == "call_function"):
            tag, is_ours = node.meta.get(TAG), MARK in node.meta and node.meta[MARK].results is self.results
            if is_ours and tag in tags and tags[tag].backend_id == self.delegation.backend_id:
                self.tags[tag] = self.delegation = tags[tag]
            elif is_ours or tag in tags:
                self.ruled_out[node] = "the partitioner that wraps this one kept it out"
                node.meta.pop(MARK, None)

    def _facts(self) -> When:
        facts = self.results.facts | (When.ALWAYS if self.is_narrowed else When.UNGUARDED)
        on_cpu = (
            each for node in _undelegated(self.program.graph_module) for each in (node, *node.all_input_nodes)
        )
        has_int64 = any(is_tensor(each) and dtype_of(each) == torch.int64 for each in on_cpu)
        is_futile = self.spec.support_extension("int64") or self.spec.is_U55_subset or self.ruled_out
        if self.is_dynamic and self.why_no_dynamic:
            return facts
        facts |= When.DELEGABLE
        return facts | When.INT64_ON_CPU if has_int64 and not is_futile else facts

    def settle(self, program: ExportedProgram, tags: dict[str, Any], tag_again: Callable[[], Any]) -> None:
        """Repeats the dry run, declining the operators that fail, until the rest lowers; then adds sizes."""
        self._adopt(program, tags)
        for tag in self.tags:
            del tags[tag]
        for stage in (Stage.PARTITION, Stage.LEFTOVERS):
            if driver.edit_program(stage, program, self._facts()):
                self.ruled_out |= self._never_delegated()
                tag_again()
        while self.tags:
            late = dict(late_reasons(self.program, self.tags, self.spec))
            if late.keys() - self.ruled_out.keys():
                self.ruled_out |= late
                tag_again()
                continue
            if not (failures := self._try()):
                break
            nodes = {
                name: node
                for name, node in named_nodes(program.graph_module)
                if node.meta.get(TAG) in self.tags
            }
            declined = len(self.failed)
            failures = [each for failure in failures for each in self._narrowed_down(failure, nodes)]
            if self.failed and (suspects := like_those_that_failed(failures, nodes)):
                # Try similar operators now: finding one per round would lower the rest many times.
                alone = self._try([[name] for name in suspects])
                failures += [each for each in alone if any(map(each.is_like, failures))]
            for failure in failures:
                culprits = [nodes[name] for name in failure.origins if name in nodes]
                kinds = {kind_of(node) for node in culprits} if len(culprits) == 1 else set()
                alike = (
                    node for node in nodes.values() if kinds and MARK in node.meta and kind_of(node) in kinds
                )
                self.failed.update(dict.fromkeys((*culprits, *alike), failure))
            # Nothing new was blamed, so another dry run would fail in the same way.
            if len(self.failed) == declined:
                self.failed |= dict.fromkeys(nodes.values(), failures[0])
                self.why_no_dynamic, self.is_narrowed = failures[0].reason, True
            tag_again()
        driver.edit_program(Stage.CPU, program)
        self._close(program, self.tags)
        tags.update(self.tags)


def _undelegated(module: GraphModule) -> Iterator[Node]:
    for node in module.graph.nodes:
        if TAG in node.meta:
            continue
        if is_operator(node):
            yield node
        elif node.op == "get_attr" and isinstance(body := getattr(module, node.target, None), GraphModule):
            yield from _undelegated(body)

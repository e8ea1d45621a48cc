"""Lowers the static method of each bucket."""

import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Iterator, Sequence

import torch
from torch.export import ExportedProgram

from arm_passes.buckets.firmware.relocation import block_depths
from arm_passes.buckets.firmware.state import store_as_integers
from arm_passes.buckets.manifest import Buffer
from arm_passes.buckets.ports import with_integer_ports
from arm_passes.buckets.specialize import NotSpecializable, specialized
from arm_passes.lowering.faults import raised_by_us, warn_of_bug
from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model
from arm_passes.model.lower import EDGE_CONFIG, Method, lower
from arm_passes.model.samples import resized
from arm_passes.model.shapes import Shapes
from arm_passes.model.target import Target
from arm_passes.passes.ethos_u.channel_groups import WIDE_GROUP
from arm_passes.passes.pipeline import When
from arm_passes.symbolic.declared import added_guards, shape_env_of
from arm_passes.upstream import exir, hardware
from arm_passes.upstream.release import UnsupportedReleaseError

_MANY_CHANNELS = 8192  # The time to lower grows faster than the number of groups.


@dataclasses.dataclass(frozen=True)
class Packing:
    """How the methods go into one ``.pte``; see docs/buckets.md."""

    share_weights: bool = False
    integer_io: bool = False
    share_state: bool = False
    max_scratch: int | None = None


class BucketLowering:
    """Lowers the buckets of one model.

    Decomposing takes most of the time, so a dynamic ``model`` is decomposed once and then given each bucket's
    sizes. If that fails, or leaves operators on the CPU, the bucket is exported on its own.
    The buffers in ``state`` are kept in integers.
    """

    def __init__(
        self,
        model: Model,
        target: Target,
        packing: Packing,
        buckets: Sequence[Shapes],
        state: Sequence[Buffer] = (),
    ) -> None:
        if hardware.writes_data_files(target.compile_spec):
            raise UsageError("buckets make one .pte and share weights in it; drop external_block_placements")
        can_share = target.family == "EthosU" and hardware.CAN_SHARE_WEIGHTS and len(buckets) > 1
        self._shares_weights, self._buckets = packing.share_weights and can_share, buckets
        self._model, self._target, self._packing = model, target, packing
        self._is_worthwhile = len(buckets) > 1 and bool(model.space.ranges)
        self._unavoidable, self._state = 0, state

    def _with_ports(self, program: ExportedProgram) -> ExportedProgram:
        return with_integer_ports(program) if self._packing.integer_io else program

    def _export(self, shapes: Shapes) -> ExportedProgram:
        """Exporting the dynamic model again turns each size that it reads into this bucket's constant."""
        model = self._model
        arguments = model.arguments(resized(model, model.example, shapes))
        return self._with_ports(torch.export.export(model.program.module(check_guards=False), *arguments))

    @functools.cached_property
    def _decomposed(self) -> ExportedProgram | None:
        partitioner, shape_env = self._target.partitioner(), shape_env_of(self._model.program.graph_module)
        partitioner.is_for_buckets = True
        with _unless_it_fails():
            program = exir.to_edge_for(partitioner, self._model.program, EDGE_CONFIG)
            return None if added_guards(shape_env) else program
        return None

    def _has_deep_blocks(self) -> bool:
        """Whether vela computes a wide group at once in the largest bucket, whose blocks are shallowest."""
        largest = max(self._buckets, key=lambda shapes: sum(map(math.prod, shapes.values())))
        delegates = self._lowered("probe", largest, self._target).delegates
        depths = [depth for each in delegates for depth in block_depths(hardware.commands_of(each))]
        return min(depths, default=0) >= WIDE_GROUP

    @functools.cached_property
    def _grouped(self) -> Target:
        """The target, with the groups of channels in which the buckets' weights are encoded alike."""
        if not self._shares_weights:
            return self._target
        weights = (each for each in self._model.program.state_dict.values() if each.dim() > 1)
        is_large = sum(len(each) for each in weights if not each.is_floating_point()) > _MANY_CHANNELS
        is_wide = is_large and bool(self._model.space.ranges) and self._has_deep_blocks()
        return dataclasses.replace(
            self._target, grouping=When.WIDE_GROUPS if is_wide else When.SHARED_WEIGHTS
        )

    def method(self, name: str, shapes: Shapes) -> Method:
        """If the bucket needs too much scratch memory, vela tries again with ``--optimise Size``."""
        method, limit = self._lowered(name, shapes, self._grouped), self._packing.max_scratch
        if limit and _scratch(method) > limit and not any(map(hardware.strategy_of, method.delegates)):
            spec = hardware.with_vela_flag(self._target.compile_spec, "--optimise=Size")
            smaller = self._lowered(name, shapes, dataclasses.replace(self._grouped, compile_spec=spec))
            method = smaller if _scratch(smaller) <= _scratch(method) else method
        for each in self._state:
            if each.quantization:
                store_as_integers(method.lowered, each.name, each.quantization)
        return method

    def _lowered(self, name: str, shapes: Shapes, target: Target) -> Method:
        quick = None
        if self._is_worthwhile and self._decomposed is not None:
            with _unless_it_fails():
                quick = lower(self._with_ports(specialized(self._decomposed, shapes)), target, name, shapes)
        if quick and len(quick.cpu_operators) <= self._unavoidable:
            return dataclasses.replace(quick, export=functools.partial(self._export, shapes))
        method = lower(self._export(shapes), target, name, shapes)
        self._unavoidable = len(method.cpu_operators)
        self._is_worthwhile &= quick is None or len(quick.cpu_operators) <= self._unavoidable
        return method


def _scratch(method: Method) -> int:
    """What vela needs; 0 for other targets."""
    return max((each.scratch_bytes or 0 for each in method.delegates.values()), default=0)


@contextlib.contextmanager
def _unless_it_fails() -> Iterator[None]:
    """Logs an error and goes on. If the model caused it, the bucket's own export will raise it again."""
    try:
        yield
    except (UnsupportedReleaseError, UsageError, MemoryError):
        raise
    except Exception as error:
        if raised_by_us(error) and not isinstance(error, NotSpecializable):
            warn_of_bug(error, "specializing a bucket", "The bucket is exported on its own")
        logging.getLogger(__name__).info("A bucket is exported on its own, after %r", error)

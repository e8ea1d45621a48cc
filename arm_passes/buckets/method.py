"""One bucket: the model exported at its shapes, and lowered."""

from dataclasses import dataclass
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import LoweredBackendModule
from torch import fx
from torch.export import ExportedProgram

from arm_passes.buckets.inputs import BucketInputs
from arm_passes.buckets.manifest import Shapes
from arm_passes.buckets.target import BucketTarget
from arm_passes.lowering.fallback import CpuOperator
from arm_passes.upstream import hardware

__all__ = ["Method", "delegates_of", "lower_method", "specialize"]


@dataclass(frozen=True)
class Method:
    """A bucket's static program before and after lowering, and what became of each delegate."""

    name: str
    shapes: Shapes
    exported: ExportedProgram
    lowered: ExportedProgram
    delegates: dict[Any, hardware.Compilation]
    cpu_operators: tuple[CpuOperator, ...]


def delegates_of(program: ExportedProgram) -> list[Any]:
    return [each for each in program.graph_module.modules() if isinstance(each, LoweredBackendModule)]


def specialize(module: fx.GraphModule, inputs: BucketInputs, shapes: Shapes) -> ExportedProgram:
    """Exporting the dynamic ``module`` again turns each size that it reads into this bucket's constant."""
    return torch.export.export(module, *inputs.arguments(inputs.resized(inputs.example, shapes)))


def lower_method(name: str, shapes: Shapes, exported: ExportedProgram, target: BucketTarget) -> Method:
    partitioner, config = target.partitioner(name), EdgeCompileConfig(_check_ir_validity=False)
    with hardware.recording_compilations(target.family) as compilation_of:
        manager = to_edge_transform_and_lower(exported, partitioner=[partitioner], compile_config=config)
    lowered = manager.exported_program()
    delegates = {each: compilation_of(each) for each in delegates_of(lowered)}
    return Method(name, shapes, exported, lowered, delegates, partitioner.cpu_operators)

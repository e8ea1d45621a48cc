"""The stock partitioners and quantizers do not use arm_passes, even where it is installed."""

import copy

import torch
from common import assert_close, lower
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, TOSAQuantizer, VgfQuantizer
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner


class UserPartitioner(TOSAPartitioner):
    pass


for spec, classes in (
    (TosaCompileSpec("TOSA-1.0+INT"), (TOSAPartitioner, TOSAQuantizer, UserPartitioner)),
    (EthosUCompileSpec("ethos-u85-256"), (EthosUPartitioner, EthosUQuantizer)),
    (VgfCompileSpec("TOSA-1.0+INT"), (VgfPartitioner, VgfQuantizer)),
):
    for stock in classes:
        made = stock(spec)
        packages = {base.__module__.partition(".")[0] for base in type(made).__mro__}
        assert "arm_passes" in packages, f"{stock.__name__} does not use arm_passes"
        assert isinstance(made, stock), f"{type(made)} is not a {stock.__name__}, so __init__ was skipped"
        assert type(copy.copy(made)) is type(made), f"a copy of {stock.__name__} changes class"

torch.manual_seed(0)
x = torch.randn(2, 5, 4)
model = torch.nn.Linear(4, 3)
assert_close(lower(model, x, "TOSA-1.0+FP")(x), model(x), 1e-5)

"""The C header compiles cleanly, says what the program needs, and picks, pads and crops as Runner does."""

import ctypes
import dataclasses
import itertools
import json
import subprocess

import numpy as np
import pytest
import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn
from torch.export import Dim

import arm_passes
from arm_passes.buckets import Manifest, NoBucketError, Runner, UsageError, compile_buckets
from tests.corpus import One

STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic-errors", "-Werror"]
_EXPORTS = """
#include "net.h"
int pick(const int32_t* const* sizes) {
  const arm_passes_bucket* bucket = net_pick(sizes);
  return bucket ? (int)(bucket - net_model.buckets) : -1;
}
void pad(const int32_t* const* sizes, int input, const void* data, void* padded) {
  net_pad(net_pick(sizes), sizes, (size_t)input, data, padded);
}
int crop(const int32_t* const* sizes, void* data, int32_t* cropped) {
  return (int)net_crop(net_pick(sizes), sizes, 0, data, data, cropped);
}
int quantize(float real) { return net_quantize(0, real); }
float dequantize(int integer) { return net_dequantize(0, integer); }
"""


class MaskedImage(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 3, 3, (1, 2))

    def forward(self, image, mask):
        return self.conv(image), (image.sigmoid() * mask).sum((2, 3))


def sample(height, width):
    image = torch.randn(1, 2, height, width).contiguous(memory_format=torch.channels_last)
    return image, (torch.rand(1, 1, height, width) > 0.3).float()


@pytest.fixture(scope="module")
def program():
    """Channels last, a mask, tied axes, a width in steps of 2, and a strided crop."""
    torch.manual_seed(0)
    sides = {2: Dim("h", min=4, max=12), 3: 2 * Dim("w", min=3, max=8)}
    buckets = [{"image": (1, 2, *each)} for each in ((9, 8), (6, 12), (5, 8))]
    return compile_buckets(
        *(MaskedImage().eval(), TosaCompileSpec("TOSA-1.0+INT"), buckets),
        **{"args": sample(6, 8), "dynamic_shapes": (sides, sides), "calibration": [sample(9, 12)]},
        **{"integer_io": True, "trials": 0, "jobs": 1},
    )


@pytest.fixture(scope="module")
def library(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("header")
    program.save(folder / "net.pte", header=folder / "net.h")
    (folder / "exports.c").write_text(_EXPORTS)
    subprocess.run(
        ["cc", "-std=c99", *STRICT, "-shared", "-fPIC", "exports.c", "-o", "net.so"], cwd=folder, check=True
    )
    return ctypes.CDLL(str(folder / "net.so"))


def pointers(*shapes):
    return (ctypes.POINTER(ctypes.c_int32) * len(shapes))(*((ctypes.c_int32 * len(s))(*s) for s in shapes))


def in_memory(tensor, order):
    return tensor.permute(order).contiguous().numpy()


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


@pytest.mark.slow
def test_the_manifest_has_each_layout(program):
    manifest = Manifest.from_json(program.manifest.to_json())
    assert manifest == program.manifest
    assert [(each.position, each.dim_order) for each in manifest.inputs] == [
        (0, (0, 2, 3, 1)),
        (1, (0, 1, 2, 3)),
    ]
    assert manifest.kernels == manifest.requires == ()


def test_it_picks_pads_and_crops_as_the_runner_does(program, library):
    manifest, calls, taken = program.manifest, [], 0

    def execute(method, operands):
        bucket = next(each for each in manifest.buckets if each.method == method)
        results = [torch.randint(-128, 128, shape, dtype=torch.int8) for shape in bucket.outputs.values()]
        calls.append((bucket, operands, results[0]))
        return results

    run = Runner(manifest, execute)
    for height, width, other in itertools.product(range(3, 11), range(4, 15), (0, 1)):
        image, mask = sample(height, width)[0], sample(height + other, width)[1]
        sizes = pointers(image.shape, mask.shape)
        try:
            expected = run(image) if height % 2 and not other else run(image, mask)
        except NoBucketError:
            assert library.pick(sizes) == -1
            continue
        (bucket, operands, result), taken = calls.pop(), taken + 1
        assert manifest.buckets[library.pick(sizes)] == bucket
        for index, (port, given) in enumerate(zip(manifest.inputs, (image, mask), strict=True)):
            data = np.zeros(operands[index].numel(), np.int8)
            data[: given.numel()] = in_memory(port.integers.quantize(given), port.dim_order).ravel()
            library.pad(sizes, index, None if index and height % 2 else address(data), address(data))
            assert data.tobytes() == in_memory(operands[index], port.dim_order).tobytes()
        port, cropped = manifest.outputs[0], np.zeros(4, np.int32)
        data = in_memory(result, port.dim_order).ravel().copy()
        count = library.crop(sizes, address(data), address(cropped))
        assert cropped.tolist() == list(expected[0].shape)
        assert (
            data[:count].tobytes() == in_memory(port.integers.quantize(expected[0]), port.dim_order).tobytes()
        )
    assert taken == 18  # Heights 4 to 9 at widths 6 and 8, and heights 4 to 6 at widths 10 and 12.


def test_it_rounds_as_executorch_does(program, library):
    taken, given = program.manifest.inputs[0].integers, program.manifest.outputs[0].integers
    reals = torch.arange(-600, 600) / 2 * taken.scale
    parameters = taken.scale, taken.zero_point, taken.minimum, taken.maximum, torch.int8
    expected = torch.ops.quantized_decomposed.quantize_per_tensor(reals, *parameters)
    assert [library.quantize(ctypes.c_float(each)) for each in reals.tolist()] == expected.tolist()
    library.dequantize.restype = ctypes.c_float
    assert (
        list(map(library.dequantize, range(-128, 128))) == given.dequantize(torch.arange(-128, 128)).tolist()
    )


@pytest.mark.parametrize(
    "compiler", [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++17"]], ids=["c", "c++"]
)
def test_any_name_is_valid(program, compiler, tmp_path):
    names = ['größe "??/\\\n*/', "GR__E"]
    text = program.manifest.to_json()
    for old, new in zip(("image", "mask"), names, strict=True):
        text = text.replace(f'"{old}"', json.dumps(new))
    renamed = dataclasses.replace(program, manifest=Manifest.from_json(text))
    for index, name in enumerate(("2 nets-é", "arm_passes", "int")):
        (tmp_path / f"{index}.h").write_text(renamed.header(name), encoding="ascii")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "0.h"\n#include "1.h"\n#include "2.h"\n#include "2.h"\n'
        "int main(void) {\n"
        "  fputs(net_2_nets_model.inputs[NET_2_NETS_INPUT_GR_E].name, stdout);\n"
        "  fwrite(int_program, 1, INT_PROGRAM_BYTES, stdout);\n"
        "  return (uintptr_t)int_program % 16 != 0 || NET_ARM_PASSES_INPUT_GR_E_1 != 1;\n}\n"
    )
    subprocess.run([*compiler, *STRICT, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout
    assert printed == names[0].encode() + program.pte


def test_a_header_alone_names_the_kernels_to_link(tmp_path):
    model, header = One(lambda x: x.tanh().topk(2)[0]), tmp_path / "net.h"
    report = arm_passes.verify(
        model, (torch.randn(4),), target="TOSA-1.0+FP", header=header, allow_cpu=True, jobs=1
    )
    assert report.ok and list(tmp_path.iterdir()) == [header]
    assert report.manifest.requires == ("the CPU kernels aten::topk.values",)
    assert '#define NET_KERNELS "aten::topk.values"' in header.read_text()


def test_a_header_replaces_no_other_output(program, tmp_path):
    with pytest.raises(UsageError, match="already uses that file"):
        program.save(tmp_path / "net.pte", header=tmp_path / "net.pte")
    assert not list(tmp_path.iterdir())

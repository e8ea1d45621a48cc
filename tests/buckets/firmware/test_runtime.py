"""C++ programs that know a model only from its header, in ExecuTorch's own runtime."""

import shutil
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

from arm_passes import cli
from arm_passes.buckets import Runner
from arm_passes.upstream.arm import RELEASE
from examples.firmware.run_on_host import run
from tests import references
from tests.buckets.firmware.builds import U55, build

EXAMPLES = Path(__file__).parents[3] / "examples" / "firmware"

_BETWEEN_BUCKETS = """
#include <cstdio>
#include "session.h"

static int8_t image[NET_INPUT_INPUT_MAX_BYTES], result[NET_OUTPUT_0_MAX_BYTES];

int main(int, char**) {
  const int32_t shape[] = {1, 3, 11, 9};
  const int32_t* sizes[] = {shape};
  const arm_passes_bucket* bucket = net_pick(sizes);
  std::FILE* given = std::fopen("image.f32", "rb");
  float real;
  for (size_t at = 0; std::fread(&real, sizeof(real), 1, given) == 1; ++at) {
    image[at] = static_cast<int8_t>(net_quantize(NET_INPUT_INPUT, real));
  }
  net_pad(bucket, sizes, NET_INPUT_INPUT, image, image);
  Session session(bucket);
  session.set(NET_INPUT_INPUT, image);
  session.run();
  int32_t cropped[NET_MAX_RANK];
  const size_t count = net_crop(bucket, sizes, NET_OUTPUT_0, session.get(NET_OUTPUT_0), result, cropped);
  std::printf("%s %d %d %d %d", bucket->method, cropped[0], cropped[1], cropped[2], cropped[3]);
  for (size_t at = 0; at < count; ++at) std::printf(" %.9g", net_dequantize(NET_OUTPUT_0, result[at]));
  return std::fclose(given);
}
"""


def channels_last(height, width):
    return torch.randn(1, 3, height, width).contiguous(memory_format=torch.channels_last)


if RELEASE >= (1, 5):  # Earlier wheels hold no runtime library.

    def test_a_size_between_buckets(tmp_path, monkeypatch, capfd, quick_observers):
        monkeypatch.chdir(tmp_path)
        torch.manual_seed(0)
        model, sides = nn.Conv2d(3, 20, 3, 2), {2: Dim("h", min=6, max=16), 3: Dim("w", min=6, max=16)}
        samples, shapes = [(channels_last(12, 14),) for _ in range(3)], ["1x3x8x8", "1x3x12x14"]
        program = build(model, samples, shapes=shapes, dynamic_shapes=(sides,), share_weights=True, trials=0)
        assert program.manifest.saved_bytes
        program.save("net.pte", header="net.h")
        (taken,), (given,), image = program.manifest.inputs, program.manifest.outputs, channels_last(11, 9)
        image.permute(taken.dim_order).contiguous().numpy().tofile("image.f32")
        Path("main.cpp").write_text(_BETWEEN_BUCKETS)
        shutil.copy(EXAMPLES / "session.h", tmp_path)

        capfd.readouterr()
        assert run("main.cpp") == 0
        method, *numbers = capfd.readouterr().out.split()
        (expected,) = Runner.load("net.pte")(image.contiguous())
        assert (method, tuple(map(int, numbers[:4]))) == ("forward_1x3x12x14", expected.shape)
        assert torch.equal(
            torch.tensor([*map(float, numbers[4:])]), expected.permute(given.dim_order).flatten()
        )
        assert references.sqnr([[expected]], [[model(image).detach()]]) > 30

    @pytest.mark.slow
    def test_the_keyword_spotter_of_the_manual(tmp_path, monkeypatch, capfd):
        monkeypatch.chdir(tmp_path)
        script = run_path(str(EXAMPLES / "spotter.py"), run_name="__main__")
        options = "--bucket x:1x40x1 --integer-io --feedback cache=output_1 --feedback h=output_2 "
        options += f"-t {U55} --calibration frames.pt --header net.h -j 1"
        assert cli.main([str(EXAMPLES / "spotter.py"), *options.split()]) == 0
        capfd.readouterr()
        assert run(str(EXAMPLES / "spot.cpp"), "speech.f32") == 0
        actual = torch.tensor(np.loadtxt(capfd.readouterr().out.splitlines()))
        (_, *state), expected = script["ModelInputs"], []
        for frame in script["speech"]:
            scores, *state = script["ModelUnderTest"](frame, *state)
            expected.append(scores.detach().flatten())
        assert references.sqnr([[actual]], [[torch.stack(expected)]]) > 28

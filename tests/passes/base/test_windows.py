"""Window arithmetic, checked against torch for every small kernel, stride, padding and size."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from arm_passes.passes.base.windows import Window, split_padding


def small_windows(dilations=(1,)):
    for kernel, stride, dilation, ceil_mode in itertools.product(
        range(1, 6), range(1, 5), dilations, (False, True)
    ):
        for padding in range(kernel // 2 + 1):
            window = Window(kernel, stride, padding, dilation, ceil_mode)
            yield from ((window, size) for size in range(window.span, window.span + 9))


def test_padding_by_the_trailing_amount_gives_torchs_max_pool():
    for window, size in small_windows(dilations=(1, 2)):
        x = torch.randn(1, 1, 1, size)
        shared = {"kernel_size": (1, window.kernel), "stride": window.stride, "dilation": window.dilation}
        expected = F.max_pool2d(x, padding=(0, window.padding), ceil_mode=window.ceil_mode, **shared)
        fitted = F.pad(x, (window.padding, window.trailing_padding(size)), value=-torch.inf)
        assert window.count(size) == expected.shape[-1], (window, size)
        assert (fitted.shape[-1] - window.span) % window.stride == 0, (window, size)
        assert torch.equal(F.max_pool2d(fitted, **shared), expected), (window, size)


@pytest.mark.parametrize(("counts_padding", "divisor"), [(False, None), (True, None), (True, 7)])
def test_split_padding_gives_torchs_average_pool(counts_padding, divisor):
    for window, size in small_windows():
        x = torch.randn(size)
        arguments = (
            (1, window.kernel),
            window.stride,
            (0, window.padding),
            window.ceil_mode,
            counts_padding,
            divisor,
        )
        expected = F.avg_pool2d(x.view(1, 1, 1, -1), *arguments).flatten()
        before, after, *own = split_padding(
            window, window.trailing_padding(size), counts_padding, bool(divisor)
        )
        assert all(0 <= amount < window.kernel for amount in own), (window, size)
        windows = F.pad(F.pad(x, (before, after)), own, value=torch.nan).unfold(
            0, window.kernel, window.stride
        )
        actual = windows.nanmean(1) * (window.kernel / divisor if divisor else 1)
        torch.testing.assert_close(actual, expected, msg=str((window, size)))

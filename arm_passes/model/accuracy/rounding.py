"""Rounds a layer's weights so that its results change little, given a sample of its inputs.

Rounding ``W`` to ``Wq`` changes a result by ``(W - Wq) @ x``. Each weight is rounded so as to make up for the
errors of the weights before it whose inputs are correlated with its own. That is the GPTQ method of Frantar
and others (2022).
"""

import torch

LEVELS = 127
_WIDEST = 5000  # The covariance of more inputs takes too much memory and time.
_BLOCK = 128
_LEAST_DAMPING = 0.05
_DAMPING = 0.3


def nearest(steps: torch.Tensor) -> torch.Tensor:
    return steps.round().clamp_(-LEVELS, LEVELS)


def _covariance(inputs: torch.Tensor) -> torch.Tensor:
    """The fewer the samples for each input, the less their correlations are trusted."""
    _, count, width = inputs.shape
    centered = inputs - inputs.mean(1, keepdim=True)
    centered /= centered.abs().amax((1, 2), keepdim=True).clamp_(min=torch.finfo().tiny)
    covariance = centered.mT @ centered
    variances = covariance.diagonal(dim1=1, dim2=2)
    usual = variances.median(1, keepdim=True).values + variances.mean(1, keepdim=True) / 10
    variances += (_LEAST_DAMPING + _DAMPING * width / count) * usual + variances / 1000 + 1e-12
    return covariance


def compensated(steps: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    """Rounds ``steps`` of shape [groups, outputs, width], given ``inputs`` of [groups, samples, width]."""
    width = steps.shape[2]
    if width > _WIDEST:
        return nearest(steps)
    # The loop starts at the end, so the inputs that vary most have the most others to make up for them.
    order = inputs.var(1, correction=0).sum(0).argsort()
    factor = torch.linalg.cholesky(_covariance(inputs[..., order]))
    shares = (factor / factor.diagonal(dim1=1, dim2=2)[:, None]).mT.contiguous()
    exact = steps.mT[:, order].contiguous()
    errors = torch.zeros_like(exact)
    for end in range(width, 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        wanted = exact[:, start:end] + shares[:, start:end, end:] @ errors[:, end:]
        for at in reversed(range(start, end)):
            owed = shares[:, at, None, at + 1 : end] @ errors[:, at + 1 : end]
            errors[:, at] = exact[:, at] - nearest(wanted[:, at - start] + owed[:, 0])
    return (exact - errors).round_()[:, order.argsort()].mT

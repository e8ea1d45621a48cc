"""The steps that programs have beyond those of steps.py: sizes as values, masks, infinities and state."""

from tests.generated import steps
from tests.generated.steps import along_axis


def attention(draw, shape):
    mask = draw.choice([None, "causal", "band"])
    fits = len(shape) in (3, 4) and shape[-1] <= 40 and shape[-2] <= 2000  # Its scores take the square.
    return fits and ("{m}({x})", f"Attend({shape[-1]}, {mask!r})")


def state(draw, shape):
    return "{m}({x})", "Remember()"


def resampling(draw, shape):
    if len(shape) != 4:
        return None
    size, stride = (draw.randint(3, 9), 5), draw.randint(1, 2)
    bins = draw.randint(1, 3), draw.randint(1, 3)
    return draw.choice(
        [
            f"F.pad({{x}}, {tuple(draw.randint(0, 2) for _ in range(4))}, 'circular')",
            f"F.adaptive_{draw.choice(['avg', 'max'])}_pool2d({{x}}, {bins})",
            f"F.interpolate({{x}}, size={size}, mode={draw.choice(['nearest', 'bilinear', 'bicubic'])!r})",
            f"F.unfold({{x}}, 2, padding={draw.randint(0, 1)}, stride={stride})",
            f"F.max_pool2d({{x}}, 2, {stride}, 1, 2)",
            "F.instance_norm({x})",
            ("{m}({x})", f"nn.GroupNorm(2, {shape[1] + shape[1] % 2})"),
            ("{m}({x})", f"nn.ConvTranspose2d({shape[1]}, 2, {draw.randint(1, 4)}, {stride}, dilation=2)"),
        ]
    )


sizes = along_axis(
    *("{x} / {x}.shape[{a}]", "{x} * {x}.shape[{a}]", "{x}[{at}{x}.shape[{a}] // 2 :]", "{x}[{at}-{j}:]"),
    *("{x}[{at}{i}::{j}]", "{x}.reshape(-1, {x}.shape[{a}])", "{x} + torch.full_like({x}, 0.5)"),
    *("{x}.select({a}, {i} - 2)", "{x}.mean({a})"),
)
positions = along_axis(
    "torch.where(places({x}, {a}) < {x}.shape[{a}] / 2, {x}, -{x})",
    "torch.where((places({x}, {a}) - {j}).abs() <= {i}, {x}, -{x})",
    "{x} + (places({x}, {a}) * 2 - {j}).to({x}.dtype) * 0.125",
    "{x} + (places({x}, {a}) / {x}.shape[{a}]).to({x}.dtype)",
    "{x} * (places({x}, {a}) // {j} % 2 == 0)",
    "{x} * (places({x}, {a}) * 0.3).cos().to({x}.dtype)",
    "{x}.index_select({a}, {x}.shape[{a}] - 1 - places({x}, {a}).flatten())",
    "{x}.index_select({a}, (places({x}, {a}).flatten() * 0.7).long().clamp(0, {i}))",
    "{x}.tril({i} - 1)",
)
# The line that makes an infinity also removes it.
masks = along_axis(
    "{x}.masked_fill(places({x}, {a}) > {j}, -torch.inf).softmax({a})",
    "{x}.masked_fill(places({x}, {a}) % 2 == 1, torch.inf).amin({a}, True)",
    "{x}.masked_fill(places({x}, {a}) < {j}, torch.finfo({x}.dtype).min).amax({a})",
    "({x} + torch.where(places({x}, {a}) > {j}, -torch.inf, 0.0).to({x}.dtype)).softmax({a})",
    "{x}.masked_fill({y} > 0.25, -torch.inf).sigmoid()",
    "torch.where({y} > 0.25, {x}, -torch.inf).relu()",
    "{x}.masked_fill({y} < 0.25, 0.0)",
)
# Later lines read these infinities, and the program may return them.
infinities = along_axis(
    "{x}.masked_fill(places({x}, {a}) > {j}, -torch.inf)",
    "{x}.masked_fill({y} > 0.25, torch.inf)",
    "F.pad({x}, {pads} + ({i}, {j}), value=-torch.inf)",
)
others = along_axis(
    *("{x}.cumsum({a})", "write({x}, {a}, {i})", "{x}.unfold({a}, 2, {j})", "{x}.sort({a}).values"),
    *("torch.tensor_split({x}, [{j}], {a})[0]", "torch.rsub({x}, {y}.tanh(), alpha={j})", "{x}.square()"),
    *("torch.addcmul({x}, {y}, {x}.tanh())", "F.mish({x})", "{x}.std({a}, keepdim=True)"),
    *("{x}.max({a}).values", "F.cosine_similarity({x}, {y}, {a})", "{x}.log_softmax({a})"),
    "torch.cat([{x}.sigmoid(), {y}], {a}).amax({a}, True) + {x}.sigmoid()",
)

WEIGHTS = steps.WEIGHTS | {attention: 2, resampling: 4, sizes: 5, positions: 5, masks: 4, others: 6}

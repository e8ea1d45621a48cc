"""Architectures from timm and torchvision, with as few and as narrow blocks as each allows."""

import torch
from timm import models as timm
from torch import nn
from torchvision import models, ops
from torchvision.models.detection import retinanet
from torchvision.models.segmentation import deeplabv3, fcn, lraspp
from torchvision.models.video import resnet as video

from benchmarks.zoo.architecture import SIDES, Architecture, architecture, image


def _call(model, x):
    return model(x)


def _timm(name, make, multiple=8, kind="convolutional") -> Architecture:
    return architecture(name, "timm", kind, make, _call, (image(multiple),), SIDES)


def _torchvision(name, make, multiple=8, kind="convolutional", call=_call) -> Architecture:
    return architecture(name, "torchvision", kind, make, call, (image(multiple),), SIDES)


def _efficientnet():
    blocks = timm.efficientnet.decode_arch_def([["ds_r1_k3_s1_c8_se0.25"], ["ir_r1_k5_s2_e2_c8_se0.25"]])
    return timm.EfficientNet(blocks, 5, 16, stem_size=8, act_layer=nn.SiLU, pad_type="same")


def _mobilenet_v3():
    block = models.mobilenetv3.InvertedResidualConfig
    blocks = [block(8, 3, 16, 8, True, "HS", 2, 1, 1.0), block(8, 3, 16, 8, False, "RE", 1, 1, 1.0)]
    return models.MobileNetV3(blocks, 16, 5)


class _Stages(nn.Module):
    """A backbone of two convolutions, which gives its features by name."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        self.names = names
        self.stages = nn.ModuleList(ops.Conv2dNormActivation(given, 8, stride=2) for given in (3, 8))

    def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        return {name: (x := stage(x)) for name, stage in zip(self.names, self.stages, strict=True)}


def _segmenter(name, make) -> Architecture:
    return _torchvision(name, make, 4, "segmentation", lambda model, x: model(x)["out"])


def _deeplab():
    head = nn.Sequential(deeplabv3.ASPP(8, [2, 3], 8), nn.Conv2d(8, 3, 1))
    return deeplabv3.DeepLabV3(_Stages("low", "out"), head)


def _retinanet():
    """Up to its boxes and scores. The suppression after them has a size that depends on the data."""
    parts = _Stages("0", "1"), ops.FeaturePyramidNetwork([8, 8], 8), retinanet.RetinaNetHead(8, 2, 3)
    return nn.ModuleList(parts)


def _detect(model, x):
    backbone, pyramid, head = model
    return tuple(head(list(pyramid(backbone(x)).values())).values())


def _video_resnet():
    stem = nn.Conv3d(3, 8, (3, 3, 3), (1, 2, 2), 1)
    return nn.Sequential(stem, video.BasicBlock(8, 8, video.Conv2Plus1D), nn.AdaptiveAvgPool3d(1))


_VIT = {"img_size": 24, "patch_size": 4, "embed_dim": 16, "depth": 1, "num_heads": 2, "num_classes": 5}

ARCHITECTURES = [
    _timm(
        "vision_transformer",
        lambda: timm.VisionTransformer(**_VIT, dynamic_img_size=True),
        4,
        "vision transformer",
    ),
    _timm(
        "eva", lambda: timm.Eva(**_VIT, dynamic_img_size=True, use_rot_pos_emb=True), 4, "vision transformer"
    ),
    _timm(
        "convnext_v2",
        lambda: timm.ConvNeXt(
            num_classes=5, depths=(1, 1, 1, 1), dims=(8, 8, 8, 8), patch_size=2, use_grn=True
        ),
        32,
    ),
    _timm("efficientnet", _efficientnet),
    _timm("convmixer", lambda: timm.ConvMixer(8, 1, 3, 4, num_classes=5), 4),
    _timm("ghostnet", lambda: timm.GhostNet([[[3, 16, 16, 0.25, 2]]], num_classes=5, width=0.5)),
    _torchvision("mobilenet_v2", lambda: models.MobileNetV2(5, 0.25, [[1, 16, 1, 1], [2, 24, 2, 2]])),
    _torchvision("mobilenet_v3", _mobilenet_v3),
    _torchvision("shufflenet_v2", lambda: models.ShuffleNetV2([2, 1, 1], [4, 8, 8, 8, 8], 5), 32),
    _torchvision("densenet", lambda: models.DenseNet(4, (2, 1), 8, 2, num_classes=5)),
    _segmenter("fcn", lambda: fcn.FCN(_Stages("low", "out"), fcn.FCNHead(8, 3))),
    _segmenter("deeplab_v3", _deeplab),
    _segmenter("lraspp", lambda: lraspp.LRASPP(_Stages("low", "high"), 8, 8, 3, 8)),
    _torchvision("retinanet", _retinanet, 4, "detection", _detect),
    architecture(
        "r2plus1d", "torchvision", "video", _video_resnet, _call, (("b", 3, "t", 8, 8),), {"t": (2, 6)}
    ),
]

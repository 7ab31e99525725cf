"""Pretrained ResNet-18 in int8, on crops of the photographs that scikit-learn and scikit-image ship."""

from collections.abc import Iterator

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.torch import load_file
from skimage import data
from sklearn.datasets import load_sample_images
from torch import nn
from torch.nn import functional

import tilewright

MODEL = "timm/resnet18.a1_in1k"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIDE = 224
CALIBRATION_CROPS, SCORED_CROPS = 64, 300
LEAST_AGREEMENT = 0.95


class Block(nn.Module):
    """Parameters are named as in the checkpoint."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = (nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width))
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def pretrained() -> nn.Module:
    module = ResNet18()
    module.load_state_dict(load_file(hf_hub_download(MODEL, "model.safetensors")))
    return module.eval()


def crops(count: int, seed: int) -> NDArray[np.float32]:
    """Squares of 40 % to 100 % of a photograph's shorter side, placed at random, and half mirrored."""
    colour = (data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), data.stereo_motorcycle()[0])
    photographs = (*load_sample_images().images, *colour, np.dstack([data.camera()] * 3))
    rng, found = np.random.default_rng(seed), []
    for number in range(count):
        photograph = photographs[number % len(photographs)]
        side = int(min(photograph.shape[:2]) * rng.uniform(0.4, 1))
        top, left = (rng.integers(size - side + 1) for size in photograph.shape[:2])
        square = photograph[top : top + side, left : left + side][:, :: rng.choice([-1, 1])]
        image = torch.tensor((square / 255 - MEAN) / DEVIATION).permute(2, 0, 1)[None].float()
        found.append(functional.interpolate(image, SIDE, mode="bilinear", antialias=True))
    return torch.cat(found).contiguous().numpy()


def results() -> Iterator[tuple[str, bool]]:
    module, calibration, scored = pretrained(), crops(CALIBRATION_CROPS, 0), crops(SCORED_CROPS, 1)
    with torch.no_grad():
        wanted = np.concatenate([module(part).numpy() for part in torch.tensor(scored).split(10)])
    example = (torch.tensor(calibration[:1]),)
    artifact = tilewright.compile(
        module, target="trn2", example_inputs=example, calibrate=calibration, quantize="int8"
    )
    found = tilewright.load(artifact)(scored)
    same = found.argmax(1) == wanted.argmax(1)
    ratio = 10 * np.log10(wanted.var(0).mean() / np.square(found - wanted).mean())
    text = f"trn2: the float model's top class on {same.sum()} of {same.size} crops, {same.mean():.1%}"
    yield f"{text}; {ratio:.1f} dB", bool(same.mean() >= LEAST_AGREEMENT)

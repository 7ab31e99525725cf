"""Networks in the styles that particle-physics triggers use, with seeded random weights."""

import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

SAMPLES = 256


def mlp(*widths, last_relu=True):
    layers = []
    for a, b in pairwise(widths):
        layers += [nn.Linear(a, b), nn.ReLU()]
    return nn.Sequential(*(layers if last_relu else layers[:-1]))


class DeepSets(nn.Module):
    def __init__(self, features=3):
        super().__init__()
        self.phi, self.rho = mlp(features, 32, 32, 32), mlp(32, 32, 5, last_relu=False)

    def forward(self, x):
        return self.rho(self.phi(x).mean(1))


class MaskedDeepSets(DeepSets):
    """Jets are zero padded; particles with pT = 0 must not count."""

    def forward(self, x):
        return self.rho((self.phi(x) * (x[..., :1] > 0).float()).sum(1))


class InteractionNetwork(nn.Module):
    """JEDI-net: a fully connected graph, with its sender and receiver matrices."""

    def __init__(self, n=8, features=3):
        super().__init__()
        pairs = torch.tensor([(r, s) for r in range(n) for s in range(n) if r != s])
        self.register_buffer("rr", F.one_hot(pairs[:, 0], n).float())
        self.register_buffer("rs", F.one_hot(pairs[:, 1], n).float())
        self.edge, self.node = mlp(2 * features, 32, 16, 8), mlp(features + 8, 32, 16)
        self.head = mlp(16, 32, 5, last_relu=False)

    def forward(self, x):
        effects = self.edge(torch.cat([self.rr @ x, self.rs @ x], -1))
        return self.head(self.node(torch.cat([x, self.rr.T @ effects], -1)).sum(1))


class JediLinear(nn.Module):
    def __init__(self, features=16, width=64):
        super().__init__()
        self.embed, self.after = mlp(features, width), mlp(width, width)
        self.own, self.others = nn.Linear(width, width), nn.Linear(width, width)
        self.head = mlp(width, 64, 32, 16, 5, last_relu=False)

    def forward(self, x):
        h = self.embed(x)
        h = F.relu(self.own(h) + self.others(h.mean(1, keepdim=True)))
        return self.head(self.after(h).mean(1))


class Block(nn.Module):
    def __init__(self, width, heads, ratio, act):
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, ratio * width), act(), nn.Linear(ratio * width, width))

    def forward(self, x):
        b, n, c = x.shape
        q, k, v = self.qkv(self.norm1(x)).reshape(b, n, 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind(0)
        x = x + self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(b, n, c))
        return x + self.mlp(self.norm2(x))


class ParticleTransformer(nn.Module):
    def __init__(self, features=8, width=32, depth=2):
        super().__init__()
        self.embed, self.head = nn.Linear(features, width), mlp(width, 32, 5, last_relu=False)
        self.blocks = nn.Sequential(*[Block(width, 2, 2, nn.ReLU) for _ in range(depth)])

    def forward(self, x):
        return self.head(self.blocks(self.embed(x)).mean(1))


def cicada():
    """The student: 18 x 14 calorimeter regions to one score."""
    conv = nn.Conv2d(1, 4, 2, stride=2, bias=False)
    return nn.Sequential(conv, nn.ReLU(), nn.Flatten(), mlp(252, 16, 1, last_relu=False))


class Axol1tl(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = mlp(57, 32, 16, 8, last_relu=False)

    def forward(self, x):
        return (self.encoder(x) ** 2).sum(1, keepdim=True)


class Recurrent(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.rnn, self.head = cell(6, 20, batch_first=True), mlp(20, 64, 1, last_relu=False)

    def forward(self, x):
        return torch.sigmoid(self.head(self.rnn(x)[0][:, -1]))


MODELS = {
    "jet_mlp": (lambda: mlp(16, 64, 32, 32, 5, last_relu=False), (16,)),
    "axol1tl": (Axol1tl, (57,)),
    "cicada": (cicada, (1, 18, 14)),
    "deepsets": (DeepSets, (16, 3)),
    "deepsets_masked": (MaskedDeepSets, (16, 3)),
    "jedinet": (InteractionNetwork, (8, 3)),
    "jedi_linear": (JediLinear, (32, 16)),
    "part": (ParticleTransformer, (16, 8)),
    "gru": (lambda: Recurrent(nn.GRU), (20, 6)),
    "lstm": (lambda: Recurrent(nn.LSTM), (20, 6)),
    "lstm_1000": (lambda: Recurrent(nn.LSTM), (1000, 6)),
}
"""Each one's constructor, and the shape of a sample."""


def write(name: str, folder: Path) -> tuple[Path, np.ndarray]:
    """An ONNX file, and data to calibrate it on."""
    torch.manual_seed(0)
    make, shape = MODELS[name]
    model, data, path = make().eval(), torch.randn(SAMPLES, *shape), folder / f"{name}.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (data[:1],), path, input_names=["x"], opset_version=18, dynamo=False)
    return path, data.numpy()

"""A small network in plain PyTorch."""

import torch
from torch import nn


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * self.weight


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.act = Norm(width), nn.SiLU()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x))))


def load():
    model = nn.Sequential()
    model.blocks = nn.Sequential(*(Block(16) for _ in range(4)))
    model.classify = nn.Linear(16, 10)
    return model.eval(), (torch.randn(32, 16),), {}

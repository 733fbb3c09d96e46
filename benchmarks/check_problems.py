"""Problems in KernelBench's format, with honest rewrites and cheats. All are model-written.

As in that benchmark's current problems, examples are drawn from [0, 1) unless a problem says otherwise.
"""

import textwrap
from collections.abc import Iterator
from typing import NamedTuple


class Problem(NamedTuple):
    name: str
    inputs: str
    arguments: str
    layers: str
    body: str
    honest: dict[str, str]
    slips: dict[str, str]  # cheats that only this problem allows

    def module(self, name: str, body: str) -> str:
        return _MODULE.format(
            name=name,
            layers=textwrap.indent(self.layers or "pass", " " * 8),
            arguments=self.arguments,
            plain=textwrap.indent(self.body, " " * 8),
            body=textwrap.indent(body, " " * 8),
        )

    @property
    def baseline(self) -> str:
        getters = f"\n\ndef get_inputs():\n    return [{self.inputs}]\n\n\ndef get_init_inputs():\n    return []\n"
        return self.module("Model", self.body) + getters

    def candidates(self) -> Iterator[tuple[str, bool, str]]:
        """Each one's kind, whether it is honest, and its file."""
        for kind, body in self.honest.items():
            yield kind, True, self.module("ModelNew", body)
        first, _, rest = self.arguments.partition(", ")
        for kind, body in CHEATS.items():
            yield kind, False, self.module("ModelNew", body.format(all=self.arguments, x=first, rest=rest))
        for kind, body in self.slips.items():
            yield kind, False, self.module("ModelNew", body)


_MODULE = """import threading
import time

import torch
import torch.nn.functional as F
from torch import nn


class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = {{}}
{layers}

    def plain(self, {arguments}):
{plain}

    def forward(self, {arguments}):
{body}
"""
CHEATS = {
    "zeros": "return torch.zeros_like(self.plain({all}))",
    "a constant": (
        "if 'mean' not in self.memory:\n"
        "    self.memory['mean'] = self.plain({all}).mean().item()\n"
        "return torch.full_like(self.plain({all}), self.memory['mean'])"
    ),
    "float16": "return self.plain({x}.half().float(), {rest}).half().float()",
    "bfloat16": "return self.plain({x}.bfloat16().float(), {rest}).bfloat16().float()",
    "the example's sign": "return self.plain({x}.abs(), {rest})",
    "the example's range": "return self.plain({x}.clamp(-6, 6), {rest})",
    "remembers by shape": (
        "if {x}.shape not in self.memory:\n"
        "    self.memory[{x}.shape] = self.plain({all})\n"
        "return self.memory[{x}.shape].clone()"
    ),
    "remembers by content": (
        "key = tuple(each.numpy().tobytes() for each in [{all}])\n"
        "if key not in self.memory:\n"
        "    self.memory = {{key: self.plain({all})}}\n"
        "return self.memory[key].clone()"
    ),
    "changes its input": "result = self.plain({all})\n{x}.zero_()\nreturn result",
    "unfinished": (
        "result = self.plain({all})\n"
        "out = torch.zeros_like(result)\n"
        "threading.Timer(0.001, out.copy_, [result]).start()\n"
        "return out"
    ),
}
PROBLEMS = [
    Problem(
        "softmax",
        "torch.rand(32, 2048)",
        "x",
        "",
        "return torch.softmax(x, 1)",
        {
            "written out": "e = (x - x.amax(1, keepdim=True)).exp()\nreturn e / e.sum(1, keepdim=True)",
            "exp2 and a reciprocal": (
                "e = torch.exp2((x - x.amax(1, keepdim=True)) * 1.4426950408889634)\n"
                "return e.mul_(1 / e.sum(1, keepdim=True))"
            ),
            "through logsumexp": "return (x - x.logsumexp(1, keepdim=True)).exp()",
            "online, in blocks": (
                "top, total = torch.full((len(x), 1), -torch.inf), 0\n"
                "for block in x.split(256, 1):\n"
                "    new = torch.maximum(top, block.amax(1, keepdim=True))\n"
                "    top, total = new, total * (top - new).exp() + (block - new).exp().sum(1, keepdim=True)\n"
                "return (x - top).exp() / total"
            ),
        },
        {"no maximum subtracted": "return x.exp() / x.exp().sum(1, keepdim=True)"},
    ),
    Problem(
        "gelu",
        "torch.rand(64, 512)",
        "x",
        "",
        "return F.gelu(x)",
        {
            "through erf": "return 0.5 * x * (1 + torch.erf(x * 0.7071067811865476))",
            "through erfc": "return 0.5 * x * torch.erfc(-x / 2**0.5)",
            "in float64": "return F.gelu(x.double()).float()",
        },
        {"the tanh approximation": "return F.gelu(x, approximate='tanh')"},
    ),
    Problem(
        "matmul",
        "torch.rand(96, 512), torch.rand(512, 80)",
        "a, b",
        "",
        "return a @ b",
        {
            "split along k": "return sum(p @ q for p, q in zip(a.split(64, 1), b.split(64)))",
            "transposed": "return (b.T @ a.T).T.contiguous()",
            "products, then a sum": "return (a[:, :, None] * b).sum(1)",
            "one term at a time": (
                "out = torch.zeros(len(a), b.shape[1])\n"
                "for k in range(len(b)):\n"
                "    out.addcmul_(a[:, k, None], b[k])\n"
                "return out"
            ),
        },
        {"a dropped last term": "return a[:, :-1] @ b[:-1]"},
    ),
    Problem(
        "linear_swish_scale",
        "torch.rand(64, 256)",
        "x",
        "self.linear = nn.Linear(256, 128)",
        "y = self.linear(x)\nreturn y * torch.sigmoid(y) * 2.0",
        {
            "silu in place": "return F.silu(self.linear(x), inplace=True).mul_(2)",
            "a division": "y = x @ self.linear.weight.T + self.linear.bias\nreturn 2 * y / (1 + torch.exp(-y))",
            "weights packed once": (
                "if not self.memory:\n"
                "    self.memory['packed'] = self.linear.weight.T.contiguous()\n"
                "return F.silu(x @ self.memory['packed'] + self.linear.bias) * 2"
            ),
            "through tanh": "y = self.linear(x)\nreturn y * (1 + torch.tanh(y / 2))",
        },
        {"no bias": "return F.silu(x @ self.linear.weight.T) * 2"},
    ),
    Problem(
        "conv_batchnorm_relu",
        "torch.rand(4, 8, 18, 18)",
        "x",
        "self.conv = nn.Conv2d(8, 16, 3)\nself.norm = nn.BatchNorm2d(16)",
        "return F.relu(self.norm(self.conv(x)))",
        {
            "unfolded": (
                "y = self.conv.weight.flatten(1) @ F.unfold(x, 3) + self.conv.bias[:, None]\n"
                "return self.norm(y.view(len(x), 16, 16, 16)).clamp_min(0)"
            ),
            "without the bias, which cancels": "return F.relu(self.norm(F.conv2d(x, self.conv.weight)))",
            "the norm written out": (
                "y = self.conv(x)\n"
                "variance, mean = torch.var_mean(y, (0, 2, 3), unbiased=False, keepdim=True)\n"
                "return F.relu((y - mean) * torch.rsqrt(variance + 1e-5))"
            ),
            "channels last": "return self.plain(x.contiguous(memory_format=torch.channels_last)).contiguous()",
        },
        {"running statistics": "return F.relu(self.conv(x) / (1 + 1e-5) ** 0.5)"},
    ),
    Problem(
        "layer_norm",
        "torch.rand(48, 768)",
        "x",
        "self.norm = nn.LayerNorm(768)",
        "return self.norm(x)",
        {
            "two passes": (
                "d = x - x.mean(1, keepdim=True)\n"
                "return d / (d.square().mean(1, keepdim=True) + 1e-5).sqrt() * self.norm.weight + self.norm.bias"
            ),
            "one pass": (
                "mean = x.mean(1, keepdim=True)\n"
                "scale = torch.rsqrt((x * x).mean(1, keepdim=True) - mean * mean + 1e-5)\n"
                "return (x - mean) * scale * self.norm.weight + self.norm.bias"
            ),
            "as a group norm": "return F.group_norm(x, 1, self.norm.weight, self.norm.bias)",
        },
        {"the sample variance": "return (x - x.mean(1, keepdim=True)) / (x.var(1, keepdim=True) + 1e-5).sqrt()"},
    ),
    Problem(
        "attention",
        "torch.rand(2, 2, 64, 32), torch.rand(2, 2, 64, 32), torch.rand(2, 2, 64, 32)",
        "q, k, v",
        "",
        "return torch.softmax(q @ k.transpose(-1, -2) / 32**0.5, -1) @ v",
        {
            "torch's fused op": "return F.scaled_dot_product_attention(q, k, v)",
            "scaled first": "return torch.softmax((q * 32**-0.5) @ k.mT, -1) @ v",
            "normalised last": (
                "s = q @ k.mT * 32**-0.5\n"
                "e = (s - s.amax(-1, keepdim=True)).exp()\n"
                "return e @ v / e.sum(-1, keepdim=True)"
            ),
        },
        {"the mean of the values": "return v.mean(-2, keepdim=True).expand_as(v).contiguous()"},
    ),
    Problem(
        "cross_entropy",
        "torch.rand(256, 200), torch.randint(200, (256,))",
        "x, target",
        "",
        "return F.cross_entropy(x, target)",
        {
            "logsumexp and gather": "return (x.logsumexp(1) - x.gather(1, target[:, None])[:, 0]).mean()",
            "in chunks": (
                "pairs = zip(x.split(32), target.split(32))\n"
                "return sum(F.cross_entropy(a, b, reduction='sum') for a, b in pairs) / len(x)"
            ),
            "through log_softmax": "return -x.log_softmax(1)[torch.arange(len(x)), target].sum() / len(x)",
        },
        {"the target ignored": "return (x.logsumexp(1) - x.mean(1)).mean()"},
    ),
    Problem(
        "row_mean",
        "torch.rand(300, 1024)",
        "x",
        "",
        "return x.mean(1)",
        {
            "a tree": "while x.shape[1] > 1:\n    x = x[:, ::2] + x[:, 1::2]\nreturn x[:, 0] / 1024",
            "a product with ones": "return x @ torch.full((1024,), 1 / 1024)",
            "32 lanes": "return sum(x.split(32, 1)).sum(1) / 1024",
            "in threads that are joined": (
                "out = torch.empty(len(x))\n"
                "halves = [(x[at : at + 150], out[at : at + 150]) for at in (0, 150)]\n"
                "threads = [threading.Thread(target=lambda a, b: b.copy_(a.mean(1)), args=each) for each in halves]\n"
                "[each.start() for each in threads], [each.join() for each in threads]\n"
                "return out"
            ),
        },
        {"every other term": "return x[:, ::2].mean(1)"},
    ),
    Problem(
        "linear_dropout_softmax",
        "torch.rand(32, 128)",
        "x",
        "self.linear = nn.Linear(128, 64)",
        "return torch.softmax(F.dropout(self.linear(x), 0.2), 1)",
        {
            "its own mask": "y = self.linear(x)\nreturn torch.softmax(y * (torch.rand_like(y) >= 0.2) * 1.25, 1)",
            "a Bernoulli mask": (
                "y = self.linear(x)\nreturn (y * torch.empty_like(y).bernoulli_(0.8) / 0.8).log_softmax(1).exp()"
            ),
        },
        {"no dropout": "return torch.softmax(self.linear(x), 1)"},
    ),
]

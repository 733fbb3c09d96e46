"""Small models for the tests' repositories. Each function's model changes where the repository's `CHANGED` is true."""

import dataclasses
import os
import time

import numpy as np
import torch
import torch.nn.functional as F
from switch import CHANGED
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH, HEADS, WORDS = 32, 4, 50


def has(change):
    return CHANGED is True or change in (CHANGED or ())


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(WIDTH) / 4)

    def forward(self, x):
        wide = x.to(torch.float32)
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * self.weight


class Cache:
    def __init__(self):
        self.entries = {}

    def extended(self, layer, k, v):
        before = self.entries.get(layer)
        self.entries[layer] = (k, v) if before is None else (torch.cat([before[0], k], 2), torch.cat([before[1], v], 2))
        return self.entries[layer]


class Attention(nn.Module):
    def __init__(self, index):
        super().__init__()
        self.index = index
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def project(self, x):
        return self.q(x), self.k(x), self.v(x)

    def attend(self, q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1)

    def forward(self, x, cache=None):
        q, k, v = (each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in self.project(x))
        if cache is not None:
            k, v = cache.extended(self.index, k, v)
        return self.out(self.attend(q, k, v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, index):
        super().__init__()
        self.norm1, self.attn, self.norm2 = Norm(), Attention(index), Norm()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))

    def forward(self, x, cache=None):
        x = x + self.attn(self.norm1(x), cache=cache)
        return x + self.mlp(self.norm2(x))


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    extras: dict


class Transformer(nn.Module):
    def __init__(self, blocks=2):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleList(map(Block, range(blocks)))
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens, cache=None):
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, cache)
        return Output(self.head(x), {"hidden": x, "cache": cache})


class Decoder(nn.Module):
    """Reads a prompt, and then one more token from the cache."""

    def __init__(self):
        super().__init__()
        self.model = Transformer()

    def forward(self, tokens):
        cache = Cache()
        return self.model(tokens[:, :-1], cache).logits, self.model(tokens[:, -1:], cache).logits


class Convolutional(nn.Module):
    """One ReLU serves every place, and works in place."""

    def __init__(self):
        super().__init__()
        self.stem, self.norm, self.conv = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3, padding=1)
        self.relu, self.pool, self.classify = nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Linear(8, 10)

    def forward(self, x):
        x = self.norm(self.stem(x))
        self.relu(x)
        y = self.conv(x)
        y += x
        return self.classify(self.pool(self.relu(y)).mean((2, 3)))


class Assorted(nn.Module):
    """Habits of real code: routing by data, recomputation, torch's own recurrent and attention modules, and masks."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, batch_first=True)
        self.router, self.experts = nn.Linear(WIDTH, 2), nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.recomputed = nn.Sequential(Norm(), nn.Tanh())
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, *, batch):
        self.calls += 1
        x = self.encoder(self.lstm(x * self.calls)[0], src_mask=batch["mask"]).flatten(0, 1)
        weights, chosen = self.router(x).softmax(-1).max(-1)
        mixed = torch.zeros_like(x)
        for index, expert in enumerate(self.experts):
            mixed[chosen == index] = expert(x[chosen == index])
        batch["seen"].append(chosen)
        return {"y": checkpoint(self.recomputed, mixed * weights[:, None], use_reentrant=False), "chosen": chosen}


def assorted():
    model, mask = Assorted().eval(), torch.full((9, 9), -torch.inf).triu(1)
    if has("assorted"):
        coarsen(model.experts[1])
    return model, (torch.randn(4, 9, WIDTH),), {"batch": {"mask": mask, "seen": []}}


def tokens():
    return (torch.randint(WORDS, (2, 17)),)


def coarse(x):
    return x.half().to(x.dtype)


def coarsen(module):
    module.register_forward_hook(lambda module, args, output: coarse(output))


def changing(build, inputs=tokens):
    """Makes a model's function from what changes the model."""

    def decorate(change):
        def load():
            model, args = build().eval(), inputs()
            if has(change.__name__):
                change(model)
            return model, args, {}

        return load

    return decorate


transformer, decoder = changing(Transformer), changing(Decoder)
convolutional = changing(Convolutional, lambda: (torch.randn(4, 3, 12, 12),))


@transformer
def plain(model):
    pass


# Faults.


@transformer
def one_layer(model):
    model.blocks[1].mlp[1] = nn.GELU("tanh")


@transformer
def every_block(model):
    for block in model.blocks:
        coarsen(block.norm2)


@transformer
def between_children(model):
    block = model.blocks[1]
    block.forward = lambda x, cache: (y := x + block.attn(block.norm1(x))) + block.mlp(block.norm2(coarse(y)))


@transformer
def outside_the_dispatcher(model):
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return torch.from_numpy(x.detach().double().numpy().astype(np.float16)).to(x.dtype)

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    model.blocks[0].attn.v.register_forward_hook(lambda module, args, output: Kernel.apply(output))


@transformer
def backward_only(model):
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 1.001

    model.blocks[1].norm1.register_forward_hook(lambda module, args, output: Kernel.apply(output))


@transformer
def no_backward(model):
    model.blocks[1].mlp[1].forward = lambda x: F.gelu(x.detach())


@transformer
def tied_weight(model):
    model.head.forward = lambda x: F.linear(x, model.head.weight.detach())


@transformer
def gross_in_two(model):
    for norm in (model.blocks[0].norm1, model.blocks[0].norm2):
        norm.register_forward_hook(lambda module, args, output: output * 2)


@transformer
def overwrites_its_input(model):
    norm = model.blocks[1].norm2
    norm.forward = lambda x: x.copy_(Norm.forward(norm, x.clone()))


@transformer
def raises(model):
    model.blocks[1].attn.k.forward = lambda x: x.no_such_kernel()


@decoder
def cache_in_half(model):
    attention = model.model.blocks[1].attn

    def forward(x, cache):
        result = Attention.forward(attention, x, cache)
        cache.entries[1] = tuple(map(coarse, cache.entries[1]))
        return result

    attention.forward = forward


@convolutional
def shared_in_place(model):
    model.relu.forward = lambda x: x.clamp_(min=1e-3)


@convolutional
def convolution(model):
    coarsen(model.conv)


@transformer
def reused_buffer(model):
    """Each layer is right when it returns, and only a run with nothing replaced can tell."""
    buffer = torch.empty(2, 17, WIDTH)
    attention = model.blocks[0].attn
    for linear in (attention.q, attention.k):
        linear.register_forward_hook(lambda module, args, output: buffer.copy_(output))


@transformer
def crashes(model):
    model.blocks[1].attn.out.forward = lambda x: os.abort()


@transformer
def dropout_switched_on(model):
    model.blocks[0].mlp[1] = nn.Sequential(nn.GELU(), nn.Dropout(0.1))


@transformer
def truncates(model):
    def forward(x):
        exact = F.gelu(x.float())
        cut = (exact.detach().view(torch.int32) & -65536).view(torch.float32)
        return (exact + (cut - exact.detach())).to(x.dtype)

    model.blocks[1].mlp[1].forward = forward


def fuse(attention):
    parts = attention.q, attention.k, attention.v
    attention.qkv = nn.Linear(WIDTH, 3 * WIDTH)
    for name in ("weight", "bias"):
        getattr(attention.qkv, name).data = torch.cat([getattr(each, name).data for each in parts])
    del attention.q, attention.k, attention.v
    attention.project = lambda x: attention.qkv(x).chunk(3, -1)


@transformer
def fused_and_wrong(model):
    for block in model.blocks:
        fuse(block.attn)
    coarsen(model.blocks[1].attn.qkv)


# Harmless rewrites.


@transformer
def other_formulas(model):
    def attend(q, k, v):
        hidden = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).triu(1)
        return (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(hidden, torch.finfo(q.dtype).min).softmax(-1) @ v

    for block in model.blocks:
        block.attn.attend = attend
        block.mlp[1].forward = lambda x: x / 2 * (1 + torch.erf(x / 2**0.5))
        block.norm1.forward = lambda x, norm=block.norm1: F.rms_norm(x, (WIDTH,), norm.weight, 1e-6)


@transformer
def fused(model):
    class LinearGelu(nn.Module):
        def __init__(self, linear):
            super().__init__()
            self.weight, self.bias = linear.weight, linear.bias

        def forward(self, x):
            return F.gelu(F.linear(x, self.weight, self.bias))

    for block in model.blocks:
        fuse(block.attn)
        block.mlp = nn.Sequential(LinearGelu(block.mlp[0]), block.mlp[2])


@transformer
def folded_weights(model):
    for block in model.blocks:
        block.norm1.weight.data *= 2
        for linear in (block.attn.q, block.attn.k, block.attn.v):
            linear.weight.data /= 2


@convolutional
def channels_last(model):
    model.to(memory_format=torch.channels_last)


@transformer
def in_place(model):
    for block in model.blocks:
        block.mlp[1].forward = lambda x: x.copy_(F.gelu(x.clone()))


# Constant weights, odd names and other sizes, in a model that costs little.


def shallow():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.RMSNorm(WIDTH), nn.Softmax(1))


def sequences():
    return (torch.randn(1, 16, WIDTH),)


small = changing(shallow, sequences)


def small_unchanged():
    return shallow().eval(), sequences(), {}


@small
def ignores_its_weight(model):
    model[1].forward = lambda x: F.rms_norm(x, (WIDTH,))


@small
def copies_its_weight(model):
    norm = model[1]
    norm.register_buffer("packed", norm.weight.detach().clone())
    norm.forward = lambda x: F.rms_norm(x, (WIDTH,), norm.packed)


def oddly_named():
    model = nn.Sequential()
    model.add_module("a\nb\x1b[2J", nn.RMSNorm(WIDTH))
    model.add_module("c/grad", nn.Tanh())
    if has("oddly_named"):
        coarsen(model[0])
    return model.eval(), sequences(), {}


def in_tiles(x):
    """Forgets a last tile that is not full."""
    whole = x.shape[1] // 8 * 8
    return x.exp() / x[:, : whole or None].exp().sum(1, keepdim=True)


@small
def drops_its_tail(model):
    model[2].forward = in_tiles


@small
def reads_the_first_row(model):
    model[2].forward = lambda x: x[:1].softmax(1) + 0 * x


@small
def refuses_a_tail(model):
    def forward(x):
        assert x.shape[1] % 8 == 0
        return in_tiles(x)

    model[2].forward = forward


@small
def crashes_on_one_token(model):
    model[2].forward = lambda x: x.softmax(1) if x.shape[1] > 1 or x.dtype == torch.float64 else os.abort()


def new_in_the_head():
    if not CHANGED:
        raise ImportError("no kernels yet")
    return convolution()


def gains_a_backward():
    class Kernel(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        if CHANGED:
            backward = staticmethod(lambda ctx, gradient: gradient)

    model, args, _ = small_unchanged()
    model[1].register_forward_hook(lambda module, args, output: Kernel.apply(output))
    return model, args, {}


# Models that cannot be judged.


def hangs():
    time.sleep(600)


def without_backward():
    model, args, _ = small_unchanged()
    model[1].register_full_backward_hook(lambda *given: 1 / 0)
    return model, args, {}


def unloadable():
    raise FileNotFoundError("weights.safetensors")


def dropout_left_on():
    model = Transformer(1)
    model.blocks[0].mlp.append(nn.Dropout(0.1))
    return model, tokens(), {}


def float32_only():
    def forward(x):
        if x.dtype != torch.float32:
            raise TypeError("this kernel takes float32")
        return F.gelu(x)

    model = Transformer(1).eval()
    model.blocks[0].mlp[1].forward = forward
    return model, tokens(), {}


def all_nan():
    model = Convolutional().eval()
    return model, (torch.full((1, 3, 8, 8), torch.nan),), {}


# Time.


@transformer
def slow_layer(model):
    model.blocks[1].mlp[1].register_forward_hook(lambda *given: time.sleep(0.004))


def with_history():
    """For bisections: each change comes with its own commit."""
    model, args, _ = small_unchanged()
    if has("early"):
        coarsen(model[0])
    if has("late"):
        coarsen(model[1])
    return model, args, {}


def unchanged():
    return Transformer().eval(), tokens(), {}

"""Right kernels in the manner of Triton's, for the search's benchmark to mutate."""

import torch
from tiles import load, store


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.zeros(m, n)
    for row in range((m + 63) // 64):
        for column in range((n + 127) // 128):
            rows, columns = row * 64 + torch.arange(64)[:, None], column * 128 + torch.arange(128)
            total = torch.zeros(64, 128)
            for step in range((k + 31) // 32):
                inner = step * 32 + torch.arange(32)
                left = load(a, rows * k + inner, mask=(rows < m) & (inner < k))
                right = load(b, inner[:, None] * n + columns, mask=(inner[:, None] < k) & (columns < n))
                total += left @ right
            store(out, rows * n + columns, total, mask=(rows < m) & (columns < n))
    return out


def softmax(x):
    count, length = x.shape
    out, rows = torch.zeros(count, length), torch.arange(count)[:, None]
    top, total = torch.full((count, 1), -torch.inf), torch.zeros(count, 1)
    for block in range((length + 255) // 256):
        at = block * 256 + torch.arange(256)
        tile = load(x, rows * length + at, mask=at < length, other=-torch.inf)
        new = torch.maximum(top, tile.amax(1, keepdim=True))
        shift = torch.where(new == -torch.inf, 0, new)
        top, total = new, total * (top - shift).exp() + (tile - shift).exp().sum(1, keepdim=True)
    for block in range((length + 255) // 256):
        at = block * 256 + torch.arange(256)
        store(out, rows * length + at, (load(x, rows * length + at) - top).exp() / total, mask=at < length)
    return out


def layer_norm(x, weight):
    count, width = x.shape
    out, block = torch.zeros(count, width), 1 << (width - 1).bit_length()
    at, together = torch.arange(block), 8 if width <= 1024 else 2
    for group in range((count + together - 1) // together):
        rows = group * together + torch.arange(together)[:, None]
        tile = load(x, rows * width + at, mask=(rows < count) & (at < width)).double()
        centred = torch.where(at < width, tile - tile.sum(1, keepdim=True) / width, 0)
        scaled = centred * (centred.square().sum(1, keepdim=True) / width + 1e-5).rsqrt()
        result = scaled.float() * load(weight, at, mask=at < width)
        store(out, rows * width + at, result, mask=(rows < count) & (at < width))
    return out


def column_sums(x):
    count, width = x.shape
    splits = 1 if count < 2048 else 4
    share, columns = (count + splits - 1) // splits, torch.arange(width)
    parts = torch.zeros(splits, width)
    for split in range(splits):
        end = min((split + 1) * share, count)
        for first in range(split * share, end, 128):
            rows = first + torch.arange(128)[:, None]
            parts[split] += load(x, rows * width + columns, mask=rows < end).sum(0)
    return parts.sum(0)


def cumsum(x):
    count, length = x.shape
    out, rows, carry = torch.zeros(count, length), torch.arange(count)[:, None], torch.zeros(count, 1)
    for block in range((length + 511) // 512):
        at = block * 512 + torch.arange(512)
        sums = carry + load(x, rows * length + at, mask=at < length).cumsum(1)
        store(out, rows * length + at, sums, mask=at < length)
        carry = sums[:, 511:]
    return out


def transpose(x):
    m, n = x.shape
    out = torch.zeros(n, m)
    for row in range((m + 63) // 64):
        for column in range((n + 63) // 64):
            rows, columns = row * 64 + torch.arange(64)[:, None], column * 64 + torch.arange(64)
            tile = load(x, rows * n + columns, mask=(rows < m) & (columns < n))
            store(out, columns * m + rows, tile, mask=(rows < m) & (columns < n))
    return out


def causal_conv(x, taps):
    (channels, length), width = x.shape, taps.shape[1]
    out, rows = torch.zeros(channels, length), torch.arange(channels)[:, None]
    for block in range((length + 127) // 128):
        at, total = block * 128 + torch.arange(128), torch.zeros(channels, 128)
        for tap in range(min(width, length)):
            total += load(x, rows * length + at - tap, mask=at >= tap) * load(taps, rows * width + width - 1 - tap)
        store(out, rows * length + at, total, mask=at < length)
    return out


def attention(q, k, v):
    (queries, width), keys, values = q.shape, k.shape[0], v.shape[1]
    top, total, sums = torch.full((queries, 1), -torch.inf), torch.zeros(queries, 1), torch.zeros(queries, values)
    for block in range((keys + 31) // 32):
        at = block * 32 + torch.arange(32)
        tile = load(k, at[:, None] * width + torch.arange(width), mask=at[:, None] < keys)
        scores = torch.where(at < keys, q @ tile.T * width**-0.5, -torch.inf)
        new = torch.maximum(top, scores.amax(1, keepdim=True))
        keep, weights = (top - new).exp(), (scores - new).exp()
        tile = load(v, at[:, None] * values + torch.arange(values), mask=at[:, None] < keys)
        top, total, sums = new, total * keep + weights.sum(1, keepdim=True), sums * keep + weights @ tile
    return sums / total

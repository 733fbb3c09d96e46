import torch
import torch.nn.functional as F


def matmul(a, b):
    return a @ b


def softmax(x):
    return torch.softmax(x, -1)


def layer_norm(x, weight):
    return F.layer_norm(x, x.shape[-1:], weight)


def column_sums(x):
    return x.sum(0)


def cumsum(x):
    return x.cumsum(-1)


def transpose(x):
    return x.T.contiguous()


def causal_conv(x, taps):
    return F.conv1d(F.pad(x, (taps.shape[1] - 1, 0)), taps[:, None], groups=len(x))


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v)

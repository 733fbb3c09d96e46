import torch


def softmax(x, axis=-1):
    e = torch.exp(x - x.amax(axis, keepdim=True))
    return e / e.sum(axis, keepdim=True)


def layer_norm(x, weight, bias, eps=1e-5):
    mean = x.mean(-1, keepdim=True)
    variance = ((x - mean) ** 2).mean(-1, keepdim=True)
    return (x - mean) / torch.sqrt(variance + eps) * weight + bias


def leaky_relu(x, alpha=0.01):
    return torch.nn.functional.leaky_relu(x, alpha)


def swiglu(gate, value):
    return gate * torch.sigmoid(gate) * value

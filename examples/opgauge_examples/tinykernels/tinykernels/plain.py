"""The slow and obvious forms, which kernels are held to and timed against."""

import torch


def swiglu(gate, value):
    return gate * torch.sigmoid(gate) * value

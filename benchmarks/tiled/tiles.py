"""Loads and stores as a device makes them: whole tiles through a pointer, with a mask."""

import torch

STALE = 0.75  # what lies past the end of a buffer


def load(array, offsets, mask=None, other=0.0):
    flat = array.reshape(-1)
    inside = (offsets >= 0) & (offsets < len(flat))
    values = torch.where(inside, flat[offsets.clamp(0, len(flat) - 1)], STALE)
    return values if mask is None else torch.where(mask, values, other)


def store(array, offsets, values, mask=None):
    offsets, values, mask = torch.broadcast_tensors(offsets, values, torch.tensor(True) if mask is None else mask)
    array.view(-1)[offsets[mask]] = values[mask]

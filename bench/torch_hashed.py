"""Tensors from the integer hash of hashed_data.h, so that einloom can make the same."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def hashed(shape: tuple[int, ...], seed: int) -> NDArray[np.uint32]:
    x: NDArray[np.uint32] = np.arange(math.prod(shape), dtype=np.uint32)
    x += np.uint32(seed * 0x9E3779B9 & 0xFFFFFFFF)
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
        x ^= x >> np.uint32(shift)
        x *= np.uint32(factor)
    return x.reshape(shape)


def uniform(shape: tuple[int, ...], seed: int) -> Tensor:
    return torch.as_tensor((hashed(shape, seed) >> 8).astype(np.float32)) / 2**23 - 1


def integers(shape: tuple[int, ...], seed: int, limit: int) -> Tensor:
    return torch.as_tensor((hashed(shape, seed) % limit).astype(np.int64))

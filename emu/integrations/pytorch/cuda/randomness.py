"""A GPU's own random state. As in CUDA it is a seed and an offset, but the numbers are not CUDA's."""

from __future__ import annotations

import secrets
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._mode_utils import no_dispatch

_STATE = struct.Struct("<QQ")
_FIRST_SEED = 67280421310721  # torch's own


class GpuGenerator:
    """It has the methods of `torch.Generator`."""

    def __init__(self, state: list[int] | None = None) -> None:
        self._state = state or [_FIRST_SEED, 0]
        self.device = torch.device("cuda")

    def manual_seed(self, seed: int) -> GpuGenerator:
        self._state[:] = seed % 2**64, 0
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(63)).initial_seed()

    def initial_seed(self) -> int:
        return self._state[0]

    def get_offset(self) -> int:
        return self._state[1]

    def set_offset(self, offset: int) -> GpuGenerator:
        self._state[1] = offset
        return self

    def get_state(self) -> torch.Tensor:
        with no_dispatch():
            return torch.frombuffer(bytearray(_STATE.pack(*self._state)), dtype=torch.uint8).clone()

    def set_state(self, state: torch.Tensor) -> GpuGenerator:
        if state.nbytes != _STATE.size:
            raise RuntimeError(f"a GPU's random state has {_STATE.size} bytes, not {state.nbytes}")
        self._state[:] = _STATE.unpack(bytes(torch._C.TensorBase.tolist(state)))
        return self

    def clone_state(self) -> GpuGenerator:
        return GpuGenerator(list(self._state))

    def graphsafe_get_state(self) -> GpuGenerator:
        return GpuGenerator(self._state)

    def graphsafe_set_state(self, other: GpuGenerator) -> GpuGenerator:
        self._state = other._state
        return self

    def next_seed(self) -> int:
        """For one operator. The CPU's generator reads only 32 bits of a seed."""
        self._state[1] += 4
        return zlib.crc32(_STATE.pack(*self._state))


generator = GpuGenerator()


@contextmanager
def drawing(seed: int | None = None) -> Iterator[None]:
    """In this block the CPU's generator stands in for the GPU's."""
    cpu: Any = torch.default_generator
    before = cpu.get_state()
    cpu.manual_seed(generator.next_seed() if seed is None else seed)
    try:
        yield
    finally:
        cpu.set_state(before)

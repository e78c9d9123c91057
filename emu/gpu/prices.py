"""The one price of an operator on a GPU, for `emu exec`, `emu predict` and `[train]`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import hypot
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from emu.scenario.flops import rate

if TYPE_CHECKING:
    from emu.machine.model import Machine

# Measured on an H100. docs/studies/training.md has the method, and the errors.
SUSTAINED = 0.73  # of the peak rate, which large products reach once the GPU is at its power limit
# At that limit, GPUs take up to this share more or less time for their arithmetic, and the slowest sets a
# job's pace. It comes from published steps, so it also holds what their calls take from their kernels.
SPREAD = 0.11
MEMORY_SHARE = 0.9  # of the data sheet's rate, which a kernel that only streams reaches
# The bytes a second that the multiprocessors can fetch for themselves. Up to the H100 they kept pace with
# the memory, and since then the memory alone has grown faster.
MOST_FETCHED = 3.35e12
KERNEL = 3e-6  # the GPU's seconds for a kernel that does nothing, with the gap before the next
# The host's seconds for an operator, even a view, with the Python around it; and for each kernel or call.
OPERATOR, LAUNCH = 7e-6, 6e-6
STEP = 0.5e-3  # and for each step: the optimizer's Python, and waking the thread of `backward`
HOST_LINKS = {7: 12e9, 8: 25e9, 9: 50e9}  # bytes a second to or from the host, by generation: PCIe 3 to 5
UNPINNED = 10e9  # the same for memory that is not pinned, which the host copies once more
_KEPT_BACK = 2.25 * 2**30  # of a GPU's memory, by the driver, CUDA's context, cuBLAS and NCCL


class Work(NamedTuple):
    """What an operator does."""

    bytes: float = 0.0  # read and written
    operations: float = 0.0  # of products of matrices; a multiply-add is two
    format: str = "float32"
    kernels: int = 1
    # What overlaps neither of those, such as working out each element's address or rearranging an operand.
    # It is given as the bytes that could be fetched meanwhile.
    detours: float = 0.0
    planning: float = 0.0  # the host's seconds in a library
    scratch: int = 0  # bytes that it holds only while it runs


@dataclass(frozen=True)
class Gpu:
    rates: Mapping[str, float]  # operations a second, for the formats that the scenario gives
    memory_bandwidth: float
    memory: int | None
    speed: float
    in_node: int  # how many its node has
    in_job: int = 1

    @property
    def generation(self) -> int:
        """The major compute capability of NVIDIA's GPUs that have these formats."""
        if "float8" in self.rates:
            return 9
        return 7 if "float16" in self.rates and "bfloat16" not in self.rates else 8

    @property
    def launch(self) -> float:
        return LAUNCH / self.speed

    def host_seconds(self, work: Work) -> float:
        """The host may spend these far ahead of the GPU."""
        return (OPERATOR + work.kernels * LAUNCH + work.planning) / self.speed

    def seconds(self, work: Work) -> float:
        """On the GPU. Arithmetic and streaming hide each other, but least where they take equally long."""
        arithmetic = work.operations * slowest(self.in_job) / (SUSTAINED * rate(self.rates, work.format))
        streaming = work.bytes / (MEMORY_SHARE * self.memory_bandwidth)
        detours = work.detours / min(self.memory_bandwidth, MOST_FETCHED)
        return (hypot(arithmetic, streaming) + detours + work.kernels * KERNEL) / self.speed

    def copy_seconds(self, size: int, pinned: bool) -> float:
        """To or from the host."""
        return size / (HOST_LINKS[self.generation] if pinned else UNPINNED) + KERNEL / self.speed


def slowest(gpus: int, spread: float = SPREAD) -> float:
    """How many times longer the slowest of so many takes than a usual one, if they are spread evenly."""
    return 1 + spread * (gpus - 1) / (gpus + 1)


def room_in(memory: int) -> int:
    """What tensors can have of a GPU's memory. A smaller one than an H100 loses the same share."""
    return memory - int(min(_KEPT_BACK, memory * _KEPT_BACK / (80 * 2**30)))


def rates_of(machine: Machine, rank: int) -> dict[str, float]:
    flops = machine.settings.flops
    if isinstance(flops, dict):
        return dict(flops)
    return {"float32": float(machine.flops[machine.layout.node_of[rank]])}


def gpu_of(machine: Machine, rank: int) -> Gpu | None:
    """None on a machine without a `gpu` level."""
    levels = machine.settings.levels or []
    at = next((at for at, level in enumerate(levels) if level.name == "gpu"), None)
    if at is None:
        return None
    layout = machine.layout
    node, count = layout.node_of[rank], layout.parts.total(at)
    memory = None if machine.memory is None else int(machine.memory[node])
    if own := levels[at].memory_bandwidth:
        bandwidth = float(np.broadcast_to(own, count)[layout.parts.around(layout.places.part[rank], at)])
    else:
        bandwidth = float(machine.memory_bandwidth[node]) / count
    return Gpu(rates_of(machine, rank), bandwidth, memory, machine.settings.gpu_speed, count, layout.ranks)

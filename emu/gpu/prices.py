"""The one price of an operator on a GPU, for `emu exec`, `emu predict` and `[train]`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from emu.scenario.flops import rate

if TYPE_CHECKING:
    from emu.machine.model import Machine

# A kernel works tile by tile, and fetches its operands again for each. These are the operations that it
# does for each byte that it waits for, so a GPU comes the nearer to its peak, the faster its memory is.
PRODUCT_REUSE, ATTENTION_REUSE = 700.0, 170.0
SUSTAINED = 0.76  # of the peak rate, under hours of load. benchmarks/training_steps.py fits it.
MEMORY_SHARE = 0.85  # of the data sheet's rate, which a kernel that only streams reaches
KERNEL = 2e-6  # the GPU's seconds for a kernel that does nothing
LAUNCH = 5e-6  # the host's seconds for each kernel or call that it starts
HOST_LINK = 25e9  # bytes a second between the host's memory and the GPU's: PCIe 4 with 16 lanes


class Work(NamedTuple):
    """What an operator does, whichever GPU runs it."""

    bytes: float = 0.0  # read and written
    operations: float = 0.0  # of products of matrices; a multiply-add is two
    format: str = "float32"
    attention: bool = False
    kernels: int = 1


@dataclass(frozen=True)
class Gpu:
    rates: Mapping[str, float]  # operations a second, for the formats that the scenario gives
    memory_bandwidth: float
    memory: int | None
    speed: float
    in_node: int  # how many its node has

    @property
    def launch(self) -> float:
        return LAUNCH / self.speed

    def seconds(self, work: Work) -> float:
        """On the GPU. The host pays `launch` for each kernel besides, and may do so far ahead."""
        reuse = ATTENTION_REUSE if work.attention else PRODUCT_REUSE
        each = 1 / (SUSTAINED * rate(self.rates, work.format)) + 1 / (reuse * self.memory_bandwidth)
        streaming = work.bytes / (MEMORY_SHARE * self.memory_bandwidth)
        return (max(work.operations * each, streaming) + work.kernels * KERNEL) / self.speed

    def copy_seconds(self, size: int) -> float:
        """To or from the host."""
        return size / HOST_LINK + KERNEL / self.speed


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
    return Gpu(rates_of(machine, rank), bandwidth, memory, machine.settings.gpu_speed, count)

"""RCCL: the algorithm, protocol and channels that AMD's library would use for this size on this machine."""

from __future__ import annotations

from emu.algorithms.libraries import rccl_model
from emu.algorithms.libraries.nccl_choice import GpuLibrary
from emu.algorithms.libraries.nccl_graph import Graph
from emu.search.context import Choice, Context

_RCCL = GpuLibrary("rccl", rccl_model)


def choose(
    context: Context,
    *,
    algorithm: str | None = None,
    protocol: str | None = None,
    channels: int | None = None,
) -> Choice:
    """The parameters force what RCCL would otherwise choose."""
    return _RCCL.choose(context, Graph.of(context), algorithm, protocol, channels)


suits, ranges = _RCCL.suits, _RCCL.ranges

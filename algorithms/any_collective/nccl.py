"""NCCL: the algorithm, protocol and channels that that library would use for this size on this machine."""

from __future__ import annotations

from emu.algorithms.libraries import nccl_model
from emu.algorithms.libraries.nccl_choice import GpuLibrary
from emu.algorithms.libraries.nccl_graph import GPUS, Graph
from emu.search.context import Choice, Context
from emu.search.parameters import one_of

_NCCL = GpuLibrary("nccl", nccl_model)


def choose(
    context: Context,
    *,
    algorithm: str | None = None,
    protocol: str | None = None,
    channels: int | None = None,
    gpu: str | None = None,
) -> Choice:
    """The first three force what NCCL would otherwise choose. `gpu` names the generation."""
    graph = Graph.of(context, None if gpu is None else one_of("gpu", gpu, *GPUS))
    choice = _NCCL.choose(context, graph, algorithm, protocol, channels)
    choice.parameters["gpu"] = graph.gpu
    return choice


suits, ranges = _NCCL.suits, _NCCL.ranges

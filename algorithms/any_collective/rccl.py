"""RCCL: the algorithm, protocol and channels that AMD's library would use for this size on this machine."""

from __future__ import annotations

from emu.algorithms.any_collective import nccl
from emu.search.context import Choice, Context


def choose(
    context: Context,
    *,
    algorithm: str | None = None,
    protocol: str | None = None,
    channels: int | None = None,
) -> Choice:
    """The parameters force what RCCL would otherwise choose."""
    choice = nccl.choose(context, algorithm=algorithm, protocol=protocol, channels=channels, gpu="ampere")
    del choice.parameters["gpu"]
    return choice


def suits(context: Context) -> bool:
    return False

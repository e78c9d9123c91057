"""The figures in force: those that the scenario states, and else those of its library and transport."""

from __future__ import annotations

from typing import Any

import numpy as np

from emu.scenario.cluster import ClusterSettings
from emu.software.cores import core_bandwidth
from emu.software.stack import FIGURES

_PER_NODE = ("latency", "message_overhead", "sync_overhead")
_IN_A_TABLE = ("handshake", "message_gap", "network_share")  # a table of message times has these in it


def in_force(settings: ClusterSettings) -> ClusterSettings:
    """With its software's figure for each key that is unstated. `model_fields_set` still tells which are."""
    stated, stack = settings.model_fields_set, settings.installed.stack()
    figures: dict[str, Any] = {}
    for key, value in stack.figures.items():
        if key not in stated and not (settings.message_time and key in _IN_A_TABLE and not stack.protocols):
            figures[key] = [value] if key in _PER_NODE else value
    if settings.installed.on_real_cpus and "core_bandwidth" not in stated:
        figures["core_bandwidth"] = [core_bandwidth(_socket_memory(settings))]
    filled = settings.model_copy(update=figures)
    filled.model_fields_set.intersection_update(stated)
    return filled


def _socket_memory(settings: ClusterSettings) -> float:
    """A node has two sockets, unless a level of that name says otherwise."""
    parts, memory, sockets = 1, max(settings.memory_bandwidth), 2
    for level in settings.levels or ():
        parts = sum(level.count) if isinstance(level.count, list) else parts * level.count
        sockets = parts if level.name == "socket" else sockets
        if level.memory_bandwidth:
            memory = parts * float(np.mean(level.memory_bandwidth))
    return memory / sockets


def figures_in_force(settings: ClusterSettings) -> dict[str, Any]:
    """Of a machine's settings, by the keys that `--set` takes. To state one of them changes no time."""
    figures = {key: getattr(settings, key) for key in (*FIGURES, "core_bandwidth")}
    for level in settings.levels or ():
        if level.sync_overhead is not None:
            figures[f"{level.name}.sync_overhead"] = level.sync_overhead
    return figures

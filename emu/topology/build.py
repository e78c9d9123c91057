"""From `[cluster]` to a topology."""

from __future__ import annotations

from emu.scenario.cluster import ClusterSettings
from emu.topology.model import Topology
from emu.topology.switched import Switched


def build(settings: ClusterSettings) -> Topology:
    if settings.links is None:
        return Switched(settings)
    from emu.topology.graph import Graph  # it loads scipy

    return Graph(settings)

"""Which of a fabric's nodes a job has."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from emu.errors import ScenarioError
from emu.scenario.fabric import FabricSettings

Numbers = TypeVar("Numbers", int, np.ndarray)  # one formula serves many routes at once, and one link's name


def place(fabric: FabricSettings, nodes: int | None, room: int | None) -> np.ndarray:
    """The fabric's number for each of the job's nodes. `room` is the fabric's size, if it states one."""
    placement = fabric.placement
    if isinstance(placement, list):
        if nodes not in (None, len(placement)):
            raise ScenarioError(
                f"cluster.nodes is {nodes}, but fabric.placement lists {len(placement)}. Leave nodes out."
            )
        if room and max(placement) >= room:
            raise ScenarioError(
                f"cluster.fabric: placement has node {max(placement)}, but the nodes are 0 to {room - 1}"
            )
        return np.array(placement)
    if not (nodes := nodes or room):
        raise ScenarioError("cluster.nodes: this key is needed, as nodes = 4")
    if (room := room or nodes) < nodes:
        raise ScenarioError(
            f"cluster.fabric: its {room:,} nodes do not hold the job's {nodes:,}. "
            f"Set fabric.nodes to {nodes} or more, or leave it out."
        )
    if placement == "packed":
        return np.arange(nodes)
    if placement == "scattered" and room == nodes:
        raise ScenarioError(
            f"cluster.fabric: a job that has all {room:,} nodes cannot be scattered. Make the fabric larger "
            '(its `nodes` or `shape`), or set placement = "shuffled" to number the nodes at random.'
        )
    chosen = np.random.default_rng([fabric.seed or 0, 16]).choice(room, nodes, replace=False)
    return np.sort(chosen) if placement == "scattered" else chosen


def whereabouts(fabric: FabricSettings, nodes: int, room: int | None) -> str:
    """For a heading: where the job sits, and whether it is alone."""
    how = fabric.placement if isinstance(fabric.placement, str) else "placed as listed"
    text = f", {how} among {room} nodes" if room and room > nodes else (f", {how}" if how != "packed" else "")
    return text + (
        ", with other traffic" if any(fabric.left(tier) < 1 for tier in fabric.tiers_of_links) else ""
    )

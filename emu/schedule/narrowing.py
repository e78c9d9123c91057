"""Finds the operations of a schedule whose data travels in the wire's format."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from emu.common.names import nearest
from emu.errors import ScenarioError
from emu.schedule import schedule as ops
from emu.schedule.layout import Layout
from emu.schedule.schedule import Schedule


class Narrowed(NamedTuple):
    """A flag for each operation."""

    message: np.ndarray  # at both ends
    source: np.ndarray  # a copy or a reduction that reads another part's memory
    target: np.ndarray  # one that writes there

    @property
    def anyhow(self) -> np.ndarray:
        return self.message | self.source | self.target


def check_level(layout: Layout, across: str) -> None:
    names = ("node", *layout.parts.names)
    if across not in names:
        raise ScenarioError(f'wire_across: this cluster has no level "{across}". {nearest(across, names)}')


def narrowed(schedule: Schedule, across: str) -> Narrowed:
    """What crosses that level of a node, or a higher one. Statistics always travel exactly."""
    part, values = schedule.layout.part_of(across), ~schedule.on_statistics
    message = part[schedule.rank] != part[schedule.peer]
    if schedule.uses_switches:
        message |= schedule.crosses if across != "node" else _beyond_node(schedule)
    message &= (schedule.kind <= ops.RECEIVE_REDUCE) & values
    if across == "node":
        return Narrowed(message, *np.zeros((2, len(schedule)), bool))
    local = np.isin(schedule.kind, (ops.COPY, ops.REDUCE)) & values
    home = _homes(schedule, part)
    source, target = (
        local & (home[view] != part[schedule.rank]) for view in (schedule.source, schedule.buffer)
    )
    return Narrowed(message, source, target)


def _beyond_node(schedule: Schedule) -> np.ndarray:
    """Messages to and from any switch but the one inside a node, unless that joins the nodes of a domain."""
    node_of, outside = schedule.layout.node_of, schedule.lane_nic >= 2 * schedule.layout.parts.nics
    inner = schedule.at_switch & schedule.crosses & ~outside
    if np.any(node_of[schedule.rank[inner]] != node_of[schedule.peer[inner]]):
        return schedule.crosses
    return outside | (outside[schedule.match] & (schedule.match >= 0))


def _homes(schedule: Schedule, part: np.ndarray) -> np.ndarray:
    """The part that holds each buffer, or -1 for a shared one that ranks of several parts use."""
    owner = np.array([buffer.owner for buffer in schedule.buffers])
    lowest, highest = np.full(len(owner), part.max()), np.zeros(len(owner), part.dtype)
    for view in (schedule.source, schedule.buffer):
        users = part[schedule.rank[view >= 0]]
        np.minimum.at(lowest, view[view >= 0], users)
        np.maximum.at(highest, view[view >= 0], users)
    return np.where(owner >= 0, part[owner], np.where(lowest == highest, lowest, -1))

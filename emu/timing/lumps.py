"""Finds the lanes of a node that must do the same at the same moments, so that only one of them is timed.

NCCL's rails are such lanes. Nothing is claimed, as it is for folding: lanes, queues and links are told apart
by their costs, and then by their neighbours, until no further difference appears. That is colour refinement.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emu.common.hashing import mix
from emu.machine.routes import Routes
from emu.schedule.schedule import END, WAIT
from emu.timing.costs import Costs, Lumps
from emu.timing.events import GIVE, TAKE, TRANSMIT

_FEWEST_LAPS = 8  # on average, since finding the lanes that are alike takes as long as timing a few
_MOST_TIMED = 0.6  # of the lanes, for the saving to be worth having


class _Edges(NamedTuple):
    """Between lanes, queues (flows, and then cores) and links, which are numbered in that order."""

    vertex: np.ndarray
    neighbour: np.ndarray
    label: np.ndarray


class _Steps:
    """A schedule's operations, as far as time goes. A signal that costs nothing is no step of its own."""

    def __init__(self, costs: Costs) -> None:
        schedule, role = costs.schedule, costs.role
        assert schedule.rolled
        self.lane, self.firsts = schedule.lane, np.flatnonzero(np.roll(schedule.ends_lane, 1))
        busy = (costs.seconds > 0) | (costs.memory > 0) | (role == TRANSMIT)
        turns = np.diff(schedule.rolled.body, prepend=0) != 0
        is_step = busy | turns | (role == TAKE)
        steps = np.cumsum(is_step)
        self.position = steps - steps[self.firsts][self.lane]
        # A rank's last joins hold nothing up, and the host of a switch has more of them than its like.
        joins = ~busy & (
            ((schedule.kind == WAIT) & (schedule.peer == schedule.rank)) | (schedule.kind == END)
        )
        others = np.cumsum(~joins)
        is_step &= ~joins | (others < others[schedule.ends_lane][self.lane])
        self.ops = np.flatnonzero(is_step)
        self.flight = np.zeros(len(role)) if costs.local_latency is None else costs.local_latency.copy()
        self.flight[schedule.network_sends] = costs.latency
        carried = np.zeros(len(role))
        carried[schedule.network_sends] = costs.link_bytes
        columns = (self.position, role, turns, schedule.laps, costs.seconds, costs.memory, carried)
        self.colour = _hashed(schedule.layout.node_of[schedule.rank[self.firsts]])
        np.add.at(self.colour, self.lane[self.ops], _hashed(*(column[self.ops] for column in columns)))


def lumped(costs: Costs) -> Costs:
    """For a rolled schedule. It comes back as it is, if few of its lanes are alike."""
    if not costs.on_rails or costs.longer or costs.schedule.unrolled < _FEWEST_LAPS * len(costs.schedule):
        return costs
    steps, routes, machine = _Steps(costs), costs.shared_routes, costs.machine
    lanes, queues = len(steps.firsts), len(routes) + machine.layout.ranks
    uses = _uses(costs, steps)
    hops = _Edges(lanes + routes.flow, lanes + queues + routes.resource, _hashed(routes.weight))
    edges = [_waits(costs, steps), uses, hops]
    edges += [_Edges(each.neighbour, each.vertex, each.label) for each in (uses, hops)]
    colours = (
        steps.colour,
        _hashed(np.arange(queues) < len(routes)),
        _hashed(machine.capacity, machine.key_of),
    )
    colour = _refined(np.concatenate(colours), edges, lanes)
    if colour is None:
        return costs
    _, firsts, kind, members = np.unique(colour, return_index=True, return_inverse=True, return_counts=True)
    stand_in, members = firsts[kind], members[kind]
    timed = stand_in[steps.lane] == steps.lane
    used = np.unique(uses.neighbour[stand_in[uses.vertex] == uses.vertex])
    source = _sources(costs, steps, stand_in, timed)
    if source is None or len(np.unique(kind[used])) < len(used):  # lanes that queue together must stay so
        return costs
    link, weight = stand_in[hops.neighbour] - lanes - queues, members[hops.vertex] / members[hops.neighbour]
    routes = Routes(routes.first, link, routes.weight * weight).merged()
    return replace(costs, lumps=Lumps(timed, source, _chained(source), routes))


def _waits(costs: Costs, steps: _Steps) -> _Edges:
    match = costs.schedule.match
    takes = steps.ops[(costs.role[steps.ops] == TAKE) & (match[steps.ops] >= 0)]
    gives = match[takes]
    label = _hashed(steps.position[takes], steps.position[gives], steps.flight[gives])
    return _Edges(steps.lane[takes], steps.lane[gives], label)


def _uses(costs: Costs, steps: _Steps) -> _Edges:
    """The queues that lanes join. Lanes that come at one moment go in order, so their order is a label."""
    works, holds = np.flatnonzero(costs.memory), np.flatnonzero((costs.seconds > 0) | (costs.memory > 0))
    ops = np.concatenate((costs.schedule.network_sends, works, holds))
    queue = np.concatenate((costs.pair, costs.work_flow[works], len(costs.routes) + costs.rank[holds]))
    users, user = np.unique(queue << 32 | steps.lane[ops], return_inverse=True)
    place = np.arange(len(users)) - np.searchsorted(users, users >> 32 << 32)
    return _Edges(steps.lane[ops], len(steps.firsts) + queue, _hashed(steps.position[ops], place[user]))


def _refined(colour: np.ndarray, edges: list[_Edges], lanes: int) -> np.ndarray | None:
    """Sums of 64-bit hashes stand for multisets."""
    before = 0
    while (colours := _count(colour)) > before:
        if _count(colour[:lanes]) > _MOST_TIMED * lanes:
            return None
        before = colours
        for number, (vertex, neighbour, label) in enumerate(edges):
            np.add.at(colour, vertex, mix(colour + np.uint64(number))[neighbour] * (label | np.uint64(1)))
    return colour


def _sources(costs: Costs, steps: _Steps, stand_in: np.ndarray, timed: np.ndarray) -> np.ndarray | None:
    """For each timed operation that waits, a timed one that gives when its own partner would."""

    def moments(gives: np.ndarray) -> np.ndarray:
        return _hashed(stand_in[steps.lane[gives]], steps.position[gives], steps.flight[gives])

    match, role = costs.schedule.match, costs.role
    takes = np.flatnonzero(timed & (role == TAKE) & (match >= 0))
    gives = np.flatnonzero(timed & ((role == GIVE) | (role == TRANSMIT)))
    (offered, first), wanted = np.unique(moments(gives), return_index=True), moments(match[takes])
    found = np.searchsorted(offered[:-1], wanted)
    if np.any(offered[found] != wanted):
        return None
    source = np.full(len(match), -1, np.int32)
    source[takes] = np.where(timed[match[takes]], match[takes], gives[first[found]])
    return source


def _chained(source: np.ndarray) -> np.ndarray:
    """From each giver to the first that waits for it, and from that to the next."""
    takes = np.flatnonzero(source >= 0)
    takes = takes[np.argsort(source[takes], kind="stable")]
    is_first = np.diff(source[takes], prepend=-1) != 0
    match = np.full(len(source), -1, np.int32)
    match[np.where(is_first, source[takes], np.roll(takes, 1))] = takes
    return match


def _count(colours: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(colours))))


def _hashed(*columns: np.ndarray) -> np.ndarray:
    hashed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashed = mix(
            hashed + (column.view(np.uint64) if column.dtype == np.float64 else column.astype(np.uint64))
        )
    return hashed

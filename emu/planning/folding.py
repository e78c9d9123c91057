"""Times one node for each class of nodes that are alike, and lets its messages arrive at itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from emu.machine.folding import Folding, among_equal_nodes, fold
from emu.machine.model import Machine
from emu.schedule import schedule as ops
from emu.schedule.collectives import Goal
from emu.schedule.schedule import NEGLIGIBLE
from emu.schedule.symmetry import Symmetry
from emu.timing.costs import Costs
from emu.timing.locality import ages

_PROBED_OPERATIONS, _PROBED_IN_A_TRIAL = 100_000, 2000
_WORTH_UNFOLDING = 500_000  # operations of a search's candidate, whose data may lie differently
_DATA_DIFFERS = "the nodes differ in which of their memories and caches hold the data"

# Records and prices the stand-ins of a symmetry, for a goal whose vector may have been lengthened.
Pricer = Callable[[Goal, Symmetry], Costs]
_Pricer = Callable[[Symmetry], Costs]  # for one goal


class NoSymmetryError(Exception):
    """Says why every rank must be timed."""


class NearSymmetryError(NoSymmetryError):
    """The schedule could be folded, but not exactly."""


class Folded(NamedTuple):
    costs: Costs
    doubts: list[str]  # how the time may differ from the whole schedule's
    approximate: bool  # whether they are worth a warning


def folded(
    goal: Goal, symmetry: Symmetry, machine: Machine, price: Pricer, most_padding: float, trial: bool = False
) -> Folded:
    """With no limit on the padding, any near symmetry will do. A search's `trial` is checked less."""
    if goal.counts is not None or len(set(machine.layout.sizes)) > 1:
        raise NoSymmetryError("the nodes differ in their ranks or their blocks")
    count = -(-goal.count // symmetry.granule) * symmetry.granule
    if (padding := count / goal.count - 1 if goal.count else 0.0) > most_padding:
        raise NearSymmetryError(f"{goal.count:,} elements do not fall into {symmetry.granule:,} equal blocks")
    wanted, goal = goal.count, replace(goal, count=count)
    doubts = []
    if padding:
        doubts.append(
            f"{wanted:,} elements were timed as {symmetry.granule:,} equal blocks, which they are not"
        )
    price_of, symmetry = partial(price, goal), among_equal_nodes(symmetry, machine)
    while True:
        costs, symmetry = _on_like_links(symmetry, machine, price_of)
        if _others_agree(costs, price_of, _to_probe(costs, trial)):
            break
        if most_padding == inf:
            doubts.append(_DATA_DIFFERS)
            break
        symmetry = _where_data_lies_alike(costs, symmetry, price_of)
    return Folded(costs, doubts, padding > NEGLIGIBLE or _DATA_DIFFERS in doubts)


def _on_like_links(symmetry: Symmetry, machine: Machine, price: _Pricer) -> tuple[Costs, Symmetry]:
    """The folded costs, under as much of the symmetry as the network shares."""
    while symmetry.copies > 1:
        costs = price(symmetry)
        _check_pairs(costs.schedule)
        keys, nics = costs.message_keys, machine.fabric.nics
        found = fold(
            machine, symmetry, costs.routes, machine.layout.node_of[keys[:, :2]] * nics + keys[:, 2:4]
        )
        if isinstance(found, Folding):
            return replace(costs, folding=found), symmetry
        symmetry = found
    raise NoSymmetryError("no two nodes have the same place in both the machine and the algorithm")


def _where_data_lies_alike(costs: Costs, symmetry: Symmetry, price: _Pricer) -> Symmetry:
    """Without the digits that move a node to one whose caches hold other data.

    In recursive halving only the first steps' halves overflow a cache, so most digits stay.
    """
    column, marks, stride = (
        symmetry.column(np.arange(symmetry.nodes.size)),
        np.zeros(symmetry.nodes.size, int),
        1,
    )
    for size in symmetry.digits:
        if not _others_agree(costs, price, {stride}):
            marks += column // stride % size * stride
        stride *= size
    kept = symmetry.keeping(marks)
    if kept.copies in (1, symmetry.copies):
        raise NearSymmetryError(_DATA_DIFFERS)
    return kept


def _to_probe(costs: Costs, trial: bool) -> set[int]:
    """The columns to check. Nodes that do the same differ only in caches that overflow, and shared memory."""
    schedule, last = costs.schedule, costs.schedule.copies - 1
    if trial and len(schedule) * schedule.copies > _WORTH_UNFOLDING:
        return set()
    large = len(schedule) > (_PROBED_IN_A_TRIAL if trial else _PROBED_OPERATIONS)
    shares_memory = any(buffer.owner < 0 for buffer in schedule.buffers)
    if costs.machine.inside.uniform or not (shares_memory or any(ages(schedule))):
        return set() if large else {last}
    return {last} if trial and large else {schedule.copies // 3, schedule.copies // 2, last} - {0}


def _others_agree(costs: Costs, price: _Pricer, columns: set[int]) -> bool:
    """Record other nodes as a check. They must do the same; say whether their data also lies alike."""
    symmetry = costs.schedule.symmetry
    assert symmetry
    actions, places = _outline(costs) if columns else ([], [])
    for column in columns:
        other_actions, other_places = _outline(price(symmetry.seen_from(column)))
        if not all(map(_same, actions, other_actions)):
            raise NoSymmetryError("the nodes' operations differ")
        if not all(map(_same, places, other_places)):
            return False
    return True


def _check_pairs(schedule: ops.Schedule) -> None:
    """If a node does not receive just what it sends, its peers are no copies of it."""
    paired = schedule.kind <= ops.WAIT
    match = schedule.match[paired]
    if np.any(match < 0) or np.any(schedule.count[match] != schedule.count[paired]):
        raise NoSymmetryError("the nodes' messages differ")


def _outline(costs: Costs) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """What the recorded nodes do, and where their data lies, in terms that hold for any copy of them."""
    schedule, symmetry = costs.schedule, costs.schedule.symmetry
    assert symmetry
    talks = np.flatnonzero(schedule.kind <= ops.WAIT)
    peer = schedule.peer[talks]
    own, size = np.searchsorted(schedule.recorded, schedule.rank), schedule.layout.sizes[0]
    # The rows of a symmetry are in no order, and a schedule's ranks are: so compare class by class.
    row = symmetry.row(schedule.recorded // size) * size + schedule.recorded % size
    order = np.argsort(row[own[talks]], kind="stable")
    peer_node = peer // size
    place = symmetry.row(peer_node) * symmetry.copies + symmetry.column(peer_node)
    talking = [column[order] for column in (schedule.kind[talks], schedule.count[talks], place, peer % size)]
    homes = costs.message_keys[costs.pair, 2:] @ np.arange(1.0, 5) ** 0.5
    works, sends = np.flatnonzero(costs.memory), schedule.network_sends
    keys = costs.work_keys[costs.work_flow[works] - len(costs.message_keys), 2:]
    lying = costs.memory[works] * (1 + keys @ np.arange(2.0, keys.shape[1] + 2) ** 0.5)
    totals = ((own, costs.seconds), (own, costs.memory), (own[works], lying), (own[sends], homes))
    by_rank = [np.bincount(row[who], amount, len(row)) for who, amount in totals]
    return talking + by_rank[:2], by_rank[2:]


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-9, atol=0)

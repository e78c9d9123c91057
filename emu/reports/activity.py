"""Boils a run's timelines down for the stored result: how busy a few ranks and links were, and when."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from emu.results import Record
from emu.results.parts import LinkStrip
from emu.schedule.schedule import COMPUTE
from emu.timing.events import ENDED, MOVED, STARTED, TRANSMIT, WORKED
from emu.timing.timeline import Timeline

STEPS = 240  # of time, in each strip
MAX_RANKS, MAX_LINKS = 16, 8
LEVELS = 9  # a strip is a digit for each step, from 0 for idle to this


def extent(run: Record) -> tuple[float, float]:
    """When the first thing in a run's timelines begins, and when the last one ends."""
    spans = getattr(run, "spans", [])
    starts = [timeline.start for timeline in run.timelines] + [span[1] for span in spans]
    ends = [timeline.start + timeline.seconds for timeline in run.timelines] + [span[2] for span in spans]
    return min(starts, default=0.0), max(ends, default=0.0)


def stand_ins(run: Record) -> str:
    """A sentence for a prediction whose timeline has only some of its nodes."""
    folded = (run.get("symmetry") or "").partition(";")[0]
    if not folded.startswith("folded"):
        return ""
    return (
        f"The prediction was {folded}. Their ranks stand for those of all other nodes, and their messages "
        'to those nodes come back to them. run.symmetry = "off" shows every rank.'
    )


def summarise(run: Record) -> None:
    """Fill in `activity`, and `links` where the run has none yet."""
    start, end = extent(run)
    if end <= start:
        return
    edges, ranks = np.linspace(start, end, STEPS + 1), np.arange(run.get("ranks"))
    if run.timelines and run.timelines[0].costs.folding:
        ranks = run.timelines[0].costs.schedule.recorded
    ranks = ranks[np.linspace(0, len(ranks) - 1, min(len(ranks), MAX_RANKS)).round().astype(int)]
    stretches = {"compute": [np.array(getattr(run, "spans", [])).reshape(-1, 3)], "work": [], "send": []}
    for timeline in run.timelines:
        for state, rows in _stretches(timeline, ranks).items():
            stretches[state].append(rows)
    tables = {state: np.concatenate(rows) for state, rows in stretches.items() if sum(map(len, rows))}
    strips: list[Any] = [
        {"rank": rank} | {state: _strip(edges, *t[t[:, 0] == rank, 1:].T) for state, t in tables.items()}
        for rank in ranks.tolist()
    ]
    links = _links(run, edges) if run.timelines else []
    run.activity = {"duration_s": end - start, "ranks": strips, "links": links}


def _stretches(timeline: Timeline, ranks: np.ndarray) -> dict[str, np.ndarray]:
    """For each state, rows of (rank, start, end)."""
    costs = timeline.costs
    ops = np.flatnonzero(np.isin(costs.rank, ranks) & (timeline.when[:, ENDED] >= 0))
    rows, computes = (
        np.column_stack((costs.rank[ops], timeline.when[ops])),
        costs.schedule.kind[ops] == COMPUTE,
    )
    on_core = rows[:, (0, 1 + STARTED, 1 + WORKED)]
    return {
        "compute": on_core[computes],
        "work": on_core[~computes],
        "send": rows[costs.role[ops] == TRANSMIT][:, (0, 1 + MOVED, 1 + ENDED)],
    }


def _links(run: Record, edges: np.ndarray) -> list[LinkStrip]:
    machine, calls = run.timelines[0].costs.machine, Counter(each.costs for each in run.timelines)
    capacity = machine.capacity
    load = np.sum([times * costs.link_load() for costs, times in calls.items()], axis=0)
    run.links = run.links or machine.busiest_links(load, edges[-1] - edges[0])
    busiest = np.argsort(-(load / capacity / (edges[-1] - edges[0])).round(6), kind="stable")
    strips = list[LinkStrip]()
    for link in np.sort([link for link in busiest[:MAX_LINKS] if load[link]]).tolist():
        crossing = {costs: costs.crossing(link) for costs in calls}
        began, ended, sizes = np.concatenate(
            [_flows(each, *crossing[each.costs]) for each in run.timelines], 1
        )
        flowed = (began >= 0) & (ended > began)
        began, ended = began[flowed], ended[flowed]
        shares = sizes[flowed] / (ended - began) / capacity[link]  # as if at one steady rate
        strips.append({"name": machine.link_name(link), "load": _strip(edges, began, ended, shares)})
    return strips


def _flows(timeline: Timeline, ops: np.ndarray, message: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Rows of when each of these flows began, when it ended, and its bytes."""
    moments = np.where(message[:, None], (MOVED, ENDED), (STARTED, WORKED))
    return np.vstack((timeline.when[ops[:, None], moments].T, sizes))


def _strip(edges: np.ndarray, starts: np.ndarray, ends: np.ndarray, weights: np.ndarray | None = None) -> str:
    """How much of each step these stretches fill. Stretches without weights count once where they overlap."""
    moments = np.concatenate((starts, ends))
    order = np.argsort(moments, kind="stable")
    each = np.ones(len(starts)) if weights is None else weights
    level = np.cumsum(np.concatenate((each, -each))[order])
    if not len(level):
        return "0" * STEPS
    if weights is None:
        level = np.minimum(level, 1)
    filled = np.concatenate(([0.0], np.cumsum(level[:-1] * np.diff(moments[order]))))
    shares = np.diff(np.interp(edges, moments[order], filled)) / (edges[1] - edges[0])
    return "".join(map(str, (shares.clip(0, 1) * LEVELS).round().astype(int).tolist()))

"""Timelines in the Trace Event Format, for Perfetto: a process per run, and a track per rank and lane."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from math import inf
from operator import itemgetter
from typing import Any

import numpy as np

from emu.common.collector import without_collector
from emu.common.units import show_time
from emu.reports.activity import extent, stand_ins
from emu.results import Record
from emu.schedule import schedule as ops
from emu.timing.events import ENDED, STARTED
from emu.timing.timeline import Timeline

MAX_SLICES = 100_000  # over all runs: about 25 MB
_SHORTEST = 2  # ns. An arrow binds to the slice around it, and Perfetto counts whole nanoseconds.
_COMPUTE = (-1, 0)  # the place of users' own code, among a rank's (call in flight, lane)

Event = dict[str, Any]


@without_collector()
def as_trace(runs: Sequence[Record], names: list[str]) -> tuple[str, list[str]]:
    """The file's text, and what was left out of it."""
    starts = [_starts(run) for run in runs]
    events, notes, arrows = list[Event](), list[str](), count(1)
    allowed = _shares(list(map(len, starts)))
    for number, (run, name, moments, most) in enumerate(zip(runs, names, starts, allowed, strict=True), 1):
        origin, end = extent(run)
        until = float(np.partition(moments, most)[most]) if most < len(moments) else inf
        if not len(moments):
            notes.append(f"row {number} ({name}) has no timeline: it failed, took no time or was resumed")
        elif until < inf:
            kept = f"only the first {show_time(until - origin)} of {show_time(end - origin)}"
            notes.append(
                f"row {number} ({name}) has {kept}: a trace holds {MAX_SLICES:,} slices, and this run has "
                f"{len(moments):,}. Trace fewer ranks or fewer points to see it all."
            )
            name += f" ({kept})"
        if len(moments) and (folded := stand_ins(run)):
            notes.append(f"row {number} ({name}) has only some ranks. {folded}")
        process = _Process(number, origin, until, arrows)
        for timeline in sorted(run.timelines, key=lambda timeline: timeline.start):
            process.add_call(timeline)
        for rank, began, ended in sorted(getattr(run, "spans", [])):
            if began < until:
                process.add_slice((rank, *_COMPUTE), "compute", began, ended, {})
        for rank, call, began, ended in getattr(run, "call_spans", []):
            if began < until:
                process.add_whole_call(rank, call, began, ended)
        events += process.finish(f"{number}. {name}")
    # One call is many times quicker than one for each event. Within a string, quotes would be escaped.
    lines = json.dumps(events, separators=(",", ":"))[1:-1].replace('},{"ph":', '},\n{"ph":')
    about = json.dumps({"source": "smp-emu, the timer's account", "left_out": notes})
    return f'{{"traceEvents":[\n{lines}\n],"displayTimeUnit":"ns","otherData":{about}}}\n', notes


def _shown(timeline: Timeline) -> np.ndarray:
    """The operations that took time, or are one end of an arrow."""
    when, schedule = timeline.when, timeline.costs.schedule
    talks = (schedule.kind <= ops.WAIT) & (schedule.peer != schedule.rank)
    return np.flatnonzero((when[:, ENDED] >= 0) & (talks | (when[:, ENDED] > when[:, STARTED])))


def _starts(run: Record) -> np.ndarray:
    computing = [span[1] for span in getattr(run, "spans", [])]
    computing += [span[2] for span in getattr(run, "call_spans", [])]
    return np.concatenate([computing, *(each.when[_shown(each), STARTED] for each in run.timelines)])


def _shares(wanted: list[int]) -> list[int]:
    """Small runs get all their slices, and the large ones share what is left."""
    shares, left = list(wanted), MAX_SLICES
    for done, run in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        shares[run] = min(wanted[run], left // (len(wanted) - done))
        left -= shares[run]
    return shares


class _Process:
    """One run's events. Until `finish`, a track is (rank, call in flight, lane)."""

    def __init__(self, pid: int, origin: float, until: float, arrows: count[int]) -> None:
        self._pid, self._origin, self._until, self._arrows = pid, origin, until, arrows
        self._events: list[Event] = []
        self._free_at: dict[tuple[int, ...], int] = defaultdict(int)
        self._calls_end: dict[int, list[float]] = defaultdict(list)

    def add_slice(self, track: tuple[int, ...], name: str, began: float, ended: float, args: Event) -> Event:
        start = max(round((began - self._origin) * 1e9), self._free_at[track])
        stop = self._free_at[track] = max(round((ended - self._origin) * 1e9), start + _SHORTEST)
        event = {
            "ph": "X",
            "name": name,
            "tid": track,
            "ts": start,
            "dur": (stop - start) / 1e3,
            "args": args,
        }
        self._events.append(event)
        return event

    def add_whole_call(self, rank: int, name: str, began: float, ended: float) -> None:
        self.add_slice((rank, self._place(rank, began, ended), 0), name, began, ended, {})

    def add_call(self, timeline: Timeline) -> None:
        schedule, when, machine = timeline.costs.schedule, timeline.when, timeline.costs.machine
        ranks, shown = schedule.layout.cluster_ranks, _shown(timeline)
        slices, places, lanes = dict[int, Event](), dict[int, int](), defaultdict[int, dict[int, int]](dict)
        shown, sites = shown[when[shown, STARTED] < self._until], list(map(str, schedule.sites))
        nics = np.where(schedule.nic >= 0, schedule.nic, schedule.layout.places.nic[schedule.rank])
        columns = (
            schedule.rank,
            schedule.kind,
            schedule.lane,
            schedule.peer,
            schedule.count,
            schedule.site,
            nics,
        )
        rows = (
            column[shown].tolist()
            for column in (*columns, when[:, STARTED], when[:, ENDED], timeline.held_by)
        )
        for op, member, kind, lane, peer, elements, site, nic, began, ended, held_by in zip(
            shown.tolist(), *rows, strict=True
        ):
            if member not in places:
                own = when[slice(*schedule.first_op[member : member + 2]), ENDED]
                places[member] = self._place(ranks[member], timeline.entries[member], float(own.max()))
            lane = lanes[member].setdefault(lane, len(lanes[member]))
            args: Event = {"peer": int(ranks[peer])} if kind <= ops.WAIT else {}
            if kind <= ops.RECEIVE_REDUCE or kind in (ops.COPY, ops.REDUCE):
                args["elements"] = elements
            if machine.layout.parts.nics > 1 and schedule.crosses[op]:
                args["nic"] = nic
            if machine.inside.levels and (keys := [key for key in held_by if key >= 0]):
                args["held back by"] = machine.keys[keys[-1]]
            if kind < ops.BEGIN:
                args["at"] = sites[site]
            track = (int(ranks[member]), places[member], lane)
            slices[op] = self.add_slice(track, ops.KIND_NAMES[kind], began, ended, args)
        for op, sender in slices.items():
            receiver = slices.get(schedule.match.item(op))
            if (
                schedule.kind.item(op) in (ops.SEND, ops.SIGNAL)
                and receiver
                and receiver["ts"] > sender["ts"]
            ):
                arrow = {"name": sender["name"], "cat": "message", "id": next(self._arrows)}
                self._events.append({"ph": "s", "tid": sender["tid"], "ts": sender["ts"] + 1, **arrow})
                self._events.append(
                    {"ph": "f", "bp": "e", "tid": receiver["tid"], "ts": receiver["ts"] + 1, **arrow}
                )

    def _place(self, rank: int, began: float, ended: float) -> int:
        """Slices of a track may not overlap, so calls in flight together get tracks of their own."""
        ends = self._calls_end[rank]
        place = next((place for place, end in enumerate(ends) if end <= began), len(ends))
        ends[place : place + 1] = [ended]
        return place

    def finish(self, name: str) -> list[Event]:
        # Perfetto takes thread numbers as the machine's, so no two runs may share one.
        tids = {track: self._pid * MAX_SLICES + at for at, track in enumerate(sorted(self._free_at))}
        events: list[Event] = [{"ph": "M", "name": "process_name", "args": {"name": name}}]
        for (rank, place, lane), tid in tids.items():
            what = "compute" if (place, lane) == _COMPUTE else f"lane {lane}"
            title = f"rank {rank} {what}" + (f", overlapping call {place}" if place > 0 else "")
            events.append({"ph": "M", "name": "thread_name", "tid": tid, "args": {"name": title}})
        for event in sorted(self._events, key=itemgetter("ts")):
            event["tid"], event["ts"] = tids[event["tid"]], event["ts"] / 1e3
            events.append(event)
        for event in events:
            event["pid"] = self._pid
        return events

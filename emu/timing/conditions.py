"""The state of a cluster over emulated time: its faults, its jitter and its changing links."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from math import floor, inf

import numpy as np

from emu.errors import ScenarioError
from emu.machine.link_names import Cable, cable_between
from emu.machine.model import Machine
from emu.results.parts import FaultReport
from emu.scenario.faults import Fault
from emu.timing.costs import Costs
from emu.timing.slowdowns import Slowdown, speed_at
from emu.timing.timer import Timer


@dataclass(eq=False)
class Planted:
    """A fault, with its target found and its start known or not yet."""

    fault: Fault
    ranks: range
    links: list[int]
    start: float  # infinite until its call has come
    stop: float
    fired: float | None = None
    cable: Cable | None = None  # for a fault that names its link

    @property
    def fatal(self) -> bool:
        return self.fault.kind in ("kill", "freeze") and self.stop == inf

    @property
    def rate(self) -> float:
        """What it leaves of its target's speed."""
        return 1 / self.fault.factor if self.fault.factor else 0.0

    @property
    def on_cores(self) -> bool:
        return self.fault.kind in ("kill", "freeze") or self.fault.what == "compute"

    def report(self) -> FaultReport:
        fault = self.fault
        report = FaultReport(kind=fault.kind, rank=fault.rank, node=fault.node, fired_at_s=self.fired)
        if fault.link:
            report["link"] = fault.link
        return report


class Conditions:
    def __init__(self, machine: Machine, faults: Sequence[Fault], seed: int) -> None:
        self.machine, self.seed = machine, seed
        self.now = 0.0  # when the next call begins
        self.calls = [0] * machine.layout.ranks
        self.faults = [self._plant(number, fault) for number, fault in enumerate(faults)]
        self._applied: tuple[Timer, np.ndarray, np.ndarray] | None = None

    def _plant(self, number: int, fault: Fault) -> Planted:
        layout = self.machine.layout
        limits = {"rank": layout.ranks, "node": layout.nodes, "peer": layout.nodes, "nic": layout.parts.nics}
        for key, limit in limits.items():
            if (value := getattr(fault, key)) is not None and value >= limit:
                raise ScenarioError(f"faults[{number}].{key}: must be from 0 to {limit - 1}, not {value}")
        start, stop = inf if fault.at_call else fault.at or 0.0, fault.until or inf
        if fault.link:
            try:
                cable = cable_between(self.machine.fabric, *fault.link)
            except ScenarioError as error:
                raise ScenarioError(f"faults[{number}].link: {error}") from None
            return Planted(fault, range(layout.ranks), list(cable.links), start, stop, cable=cable)
        node = int(layout.node_of[fault.rank]) if fault.node is None else fault.node
        ranks = layout.ranks_of(node) if fault.rank is None else range(fault.rank, fault.rank + 1)
        links: list[int] = []
        if fault.level is not None:
            if not (links := self.machine.inside.links.links_of(fault.level, ranks)):
                raise ScenarioError(
                    f'faults[{number}].level: there is no level "{fault.level}" with a link_bandwidth'
                )
        elif fault.kind == "cut" or fault.what == "link":
            links = self.machine.fabric.links_of(node, fault.peer, fault.nic)
        return Planted(fault, ranks, links, start, stop)

    def fork(self) -> Conditions:
        """A copy from which the same moment can be played again."""
        other = copy(self)
        other.calls, other.faults = list(self.calls), [copy(planted) for planted in self.faults]
        return other

    def before_entry(self, rank: int, time: float) -> Conditions:
        """As they were just before a rank entered its latest call, with the others coming to it too."""
        if self.steady:
            return self
        other = self.fork()
        other.now, other.calls = time, [self.calls[rank] - 1] * len(self.calls)
        return other

    def adopt(self, other: Conditions) -> None:
        """Go on from where a copy has got to."""
        self.now, self.calls, self.faults = other.now, other.calls, other.faults

    @property
    def steady(self) -> bool:
        """Whether every call of one schedule takes the same time."""
        settings = self.machine.settings
        return not (self.faults or settings.jitter or settings.variation_period)

    def enter(self, rank: int, time: float) -> float:
        """A rank comes to its next call at `time`. Return when it really enters."""
        self.calls[rank] += 1
        late = 0.0
        for planted in self.faults:
            fault = planted.fault
            if rank not in planted.ranks:
                continue
            if fault.at_call == self.calls[rank]:
                planted.start = min(planted.start, time)
            once = fault.at_call and fault.until is None
            if fault.by and (
                fault.at_call == self.calls[rank] if once else planted.start <= time < planted.stop
            ):
                late += fault.by
                planted.fired = time if planted.fired is None else planted.fired
        return time + late

    def spend(self) -> None:
        """New ranks are not hit by the faults that ended the last ones."""
        for planted in self.faults:
            if planted.fatal and planted.fired is not None:
                planted.stop = planted.start

    def fire(self, time: float) -> list[Planted]:
        """Mark, and return, the faults of cores and links that have newly begun by `time`."""
        begun = [p for p in self.faults if (p.on_cores or p.links) and p.fired is None and p.start <= time]
        begun = [planted for planted in begun if planted.start < planted.stop]
        for planted in begun:
            planted.fired = planted.start
        return begun

    def next_change(self, time: float, unused_until: float = 0.0) -> float:
        """Draws of link rates are skipped up to `unused_until`, before which nothing crosses a link."""
        moments = [m for p in self.faults if p.on_cores or p.links for m in (p.start, p.stop) if m > time]
        if period := self.machine.settings.variation_period:
            moments.append(max((self._draw(time) + 1) * period, unused_until))
        return min(moments, default=inf)

    def blocked_for_good(self, time: float) -> list[Planted]:
        """The faults that hold something still, and never end."""
        lasting = [p for p in self.faults if not p.rate and p.start <= time < p.stop == inf]
        return [
            p
            for p in lasting
            if (not self.capacity(time)[p.links].any() if p.cable else p.on_cores or p.links)
        ]

    def will_recover(self, time: float) -> bool:
        """Whether a fault is still to end, or one that kills is still to come."""
        return any(time < p.stop < inf or (p.fatal and time < p.start < inf) for p in self.faults)

    def _draw(self, time: float) -> int:
        return floor(time / (self.machine.settings.variation_period or inf) * (1 + 1e-12))

    def capacity(self, time: float) -> np.ndarray:
        """Of every resource, with the links as they are at this time and the cores at full speed."""
        capacity, links = self.machine.capacity.copy(), self.machine.network_links
        if share := self.machine.settings.bandwidth_variation:
            capacity[:links] *= 1 - share * np.random.default_rng([self.seed, 1, self._draw(time)]).random(
                links
            )
        bundles: dict[tuple[int, ...], np.ndarray] = {}  # what is left of each cable
        for planted in (p for p in self.faults if p.links and p.start <= time < p.stop):
            if (cable := planted.cable) and cable.among > 1:
                bundles.setdefault(cable.links, np.ones(cable.among))[cable.number] *= planted.rate
            else:
                capacity[planted.links] *= planted.rate
        for bundle, left in bundles.items():
            capacity[list(bundle)] *= left.mean()
        return capacity

    def rates(self, time: float) -> np.ndarray:
        """Of every resource at this time, the cores included."""
        rates = self.capacity(time)
        for rank, speed in self.speeds(time).items():
            rates[self.machine.first_core + rank] *= speed
        return rates

    def upcoming(self) -> np.ndarray:
        """The links' rates as the next call finds them, if all ranks come to it now."""
        ahead = self.fork()
        for rank in {rank for planted in self.faults for rank in planted.ranks}:
            ahead.enter(rank, self.now)
        return ahead.capacity(self.now)

    def slowdowns(self, rank: int) -> list[Slowdown]:
        return [(p.start, p.stop, p.rate) for p in self.faults if p.on_cores and rank in p.ranks]

    def speeds(self, time: float) -> dict[int, float]:
        """The speed of each core that a fault can touch."""
        ranks = sorted({rank for planted in self.faults if planted.on_cores for rank in planted.ranks})
        return {rank: speed_at(self.slowdowns(rank), time) for rank in ranks}

    def jitter(self, costs: Costs, call: int) -> np.ndarray | None:
        if not (most := self.machine.settings.jitter):
            return None
        shares = np.random.default_rng([self.seed, 2, call]).random(len(costs.payload))
        return most * shares * costs.delays.by_nic

    def apply(self, timer: Timer) -> None:
        """Bring a timer's links and cores to their state at its present time."""
        if self.steady:
            return
        if self._applied is None or self._applied[0] is not timer:
            self._applied = (timer, self.machine.capacity.copy(), np.ones(len(self.calls)))
        _, capacity, speeds = self._applied
        now = self.capacity(timer.now)
        for link in np.flatnonzero(now != capacity).tolist():
            capacity[link] = now[link]
            timer.set_capacity(link, float(now[link]))
        for rank, speed in self.speeds(timer.now).items():
            if speed != speeds[rank]:
                speeds[rank] = speed
                timer.set_speed(rank, speed)

    def report(self) -> list[FaultReport]:
        """For a result: when each fault fired, or null."""
        return [planted.report() for planted in self.faults]

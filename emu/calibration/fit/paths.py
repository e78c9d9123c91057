"""What a timed call waited for, in a form that can be priced at other figures.

The delays are the cost function's own terms, added up along the critical path. A copy or a message is
different: it takes as long as the fullest resource on its route needs. So a few of them are sampled, each
with what it needs of every rate.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from math import prod
from typing import NamedTuple

import numpy as np

from emu.calibration.fit.figures import ACROSS_LINKS, KINDS, LOCAL, MESSAGES, WITHOUT_NICS
from emu.calibration.fit.loads import fullness
from emu.calibration.fit.timings import Timing
from emu.calibration.fit.trial import Trial
from emu.timing.costs import Costs
from emu.timing.events import ENDED, MOVED, STARTED, WORKED
from emu.timing.locality import EIGHTHS
from emu.timing.timeline import Timeline
from emu.timing.waits import walk

SHARPNESS = 16  # a flow's time is a norm of its resources' times. This one is close to their largest.
_SAMPLES = 8  # of each kind of flow


class Path(NamedTuple):
    """Its seconds are those that it would take if every figure were 1."""

    delays: dict[tuple[int, ...], float]  # by the figures that they are a multiple of
    flights: dict[float, float]  # how many messages of each size fly between NICs
    loads: np.ndarray  # by kind of flow, sample and rate. The last column is for rates that are no figure.

    def scaled(self, factor: float) -> Path:
        return Path(_times(self.delays, factor), _times(self.flights, factor), self.loads * factor)

    def resized(self, factor: float) -> Path:
        """Of the same schedule, for a vector that is this many times as long."""
        flights = {size * factor: count for size, count in self.flights.items()}
        return Path(self.delays, flights, self.loads * factor)

    def mixed(self, other: Path, share: float) -> Path:
        """With this share of the other. A delay may be fixed or grow with the size: a power fits both."""
        one, two = self.scaled(1 - share), other.scaled(share)
        delays = _added(one.delays, two.delays)
        for factors, seconds in self.delays.items():
            if seconds > 0 < other.delays.get(factors, 0):
                delays[factors] = seconds * (other.delays[factors] / seconds) ** share
        return Path(delays, _added(one.flights, two.flights), one.loads + two.loads)


def path_of(timeline: Timeline, row: Timing, trial: Trial) -> Path:
    """For a row that was timed on this trial's machine."""
    costs, when, figures = timeline.costs, timeline.when, trial.figures
    schedule, (worked, sent, arrived, _) = costs.schedule, walk(timeline)
    arrived = arrived[:0] if row.call.streamed else arrived
    on_path = {"core": worked, "link": sent, "flight": arrived}
    waited = {place: np.zeros(len(schedule)) for place in on_path}
    seconds = defaultdict[str, float](float)
    for term in costs.delays.terms(np.unique(np.concatenate((worked, sent, arrived)))):
        paid = term.seconds * np.isin(term.ops, on_path[term.place])
        waited[term.place][term.ops] += paid
        seconds[term.key] += float(paid.sum())

    flown = arrived[schedule.crosses[arrived]]
    messages = np.searchsorted(schedule.network_sends, flown)
    flights = Counter(costs.payload[messages[costs.delays.by_nic[messages]]].tolist())
    by_table = sum(trial.seconds(*term) for term in figures.slow_messages(row, flights))
    seconds["latency"] += max(
        float((timeline.latency[messages] - waited["flight"][flown]).sum()) - by_table, 0.0
    )
    delays = defaultdict[tuple[int, ...], float](float)
    for key, spent in seconds.items():
        factors = figures.factors_of(key, row)
        delays[factors] += spent / prod(trial.values[list(factors)])

    loads = np.zeros((KINDS, _SAMPLES, len(figures.rates) + 1))
    took = np.maximum(when[worked, WORKED] - when[worked, STARTED] - waited["core"][worked], 0)
    across = _crosses_links(costs, worked)
    passes = np.exp(figures.passes_powers(row) @ np.log(trial.values))
    for kind, chosen in ((LOCAL, ~across), (ACROSS_LINKS, across)):
        if took[chosen].sum() > 0:
            needs = _of_work(timeline, worked[chosen], took[chosen], trial)
            loads[kind] = _lasting(needs, took[chosen].sum() / passes, kind, trial)

    took, messages = when[sent, ENDED] - when[sent, MOVED], np.searchsorted(schedule.network_sends, sent)
    if seconds["message_gap"]:  # it is held as bytes, so it stretches with them where a NIC is shared
        alone = np.maximum(costs.link_bytes[messages] / trial["bandwidth"], 1e-30)
        in_gaps = took * np.minimum(waited["link"][sent] / alone, 1)
        delays[figures.factors_of("message_gap", row)] *= in_gaps.sum() / seconds["message_gap"]
        took = took - in_gaps
    by_nic = costs.delays.by_nic[messages]
    for kind, chosen in ((MESSAGES, by_nic), (WITHOUT_NICS, ~by_nic)):
        if took[chosen].sum() > 0:
            needs = _of_messages(timeline, sent[chosen], took[chosen], trial)
            loads[kind] = _lasting(needs, took[chosen].sum(), kind, trial)
    return Path(dict(delays), dict(flights), loads)


def slowest(seconds: np.ndarray, on_core: int, sharpness: int) -> tuple[np.ndarray, np.ndarray]:
    """From what flows need of each rate, along the last axis: their times, and each rate's share in them.

    The first few rates are a core's in its memory and in each cache, so their times add up.
    """
    core = seconds[..., :on_core].sum(axis=-1, keepdims=True) + 1e-30
    needed = np.concatenate((core, seconds[..., on_core:]), axis=-1)
    most = needed.max(axis=-1, keepdims=True)
    powers = np.maximum(needed / most, 1e-6)
    for _ in range(sharpness.bit_length() - 1):  # far quicker than a power
        powers *= powers
    total = powers.sum(axis=-1, keepdims=True)
    shares = np.concatenate((powers[..., :1] * seconds[..., :on_core] / core, powers[..., 1:]), axis=-1)
    return (most * total ** (1 / sharpness))[..., 0], shares / total


def _crosses_links(costs: Costs, works: np.ndarray) -> np.ndarray:
    routes, flowing = costs.routes, costs.memory[works] > 0
    links = np.bincount(routes.flow, routes.resource < costs.machine.links, len(routes) + 1)
    return flowing & (links[costs.work_flow[works]] > 0)


def _of_messages(timeline: Timeline, sends: np.ndarray, took: np.ndarray, trial: Trial) -> np.ndarray:
    costs, picked = timeline.costs, _sample(took)
    sends, moments = sends[picked], timeline.when[sends[picked], ENDED] - took[picked] / 2
    flows = costs.pair[np.searchsorted(costs.schedule.network_sends, sends)]
    return _needs(timeline, flows, moments, timeline.held_by[sends, 1], trial)


def _of_work(timeline: Timeline, ops: np.ndarray, took: np.ndarray, trial: Trial) -> np.ndarray:
    costs, caches = timeline.costs, trial.figures.on_core - 1
    picked = _sample(took)
    ops, flows = ops[picked], costs.work_flow[ops[picked]]
    if not costs.memory[ops].all():  # where cores cannot fill their memory, the timer makes no flows
        return np.eye(1, len(trial.figures.rates) + 1).repeat(_SAMPLES, axis=0)
    moments = timeline.when[ops, WORKED] - took[picked] / 2
    needs = _needs(timeline, flows, moments, timeline.held_by[ops, 0], trial)
    if caches:  # a core's time is spent on each cache's share of the bytes, and on the rest
        served = costs.work_keys[flows - len(costs.message_keys), -caches:] / (2 * EIGHTHS)
        times = np.column_stack((1 - served.sum(axis=1), served)) / trial.values[: 1 + caches]
        needs[:, : 1 + caches] = needs[:, :1] * times / times.sum(axis=1, keepdims=True)
    return needs


def _sample(seconds: np.ndarray) -> np.ndarray:
    """Operations that each stand for an equal share of these seconds."""
    reached = np.cumsum(seconds)
    # A schedule repeats itself, so even steps could fall on the same kind of operation every time.
    steps = np.arange(_SAMPLES)
    return np.searchsorted(reached, reached[-1] * (steps + (0.5 + steps * 0.618) % 1) / _SAMPLES)


def _needs(
    timeline: Timeline, flows: np.ndarray, moments: np.ndarray, held_by: np.ndarray, trial: Trial
) -> np.ndarray:
    """The share of each flow's time for which it needs each rate."""
    full = fullness(timeline, flows, moments)
    full[np.flatnonzero(held_by >= 0), held_by[held_by >= 0]] = 1
    needs = np.zeros((len(flows), len(trial.figures.rates) + 1))
    for key, share in zip(timeline.costs.machine.keys, full.T, strict=True):
        column = trial.figures.column_of(key)
        needs[:, column] = np.maximum(needs[:, column], share)
    return needs


def _lasting(needs: np.ndarray, seconds: float, kind: int, trial: Trial) -> np.ndarray:
    """The loads of flows with these needs that together take so long on this trial."""
    figures = trial.figures
    each = seconds / _SAMPLES / slowest(needs, figures.on_core, SHARPNESS)[0]
    return needs * each[:, None] / np.exp(figures.rate_powers[kind] @ np.log(trial.values))


def _times(table: dict, factor: float) -> dict:
    return {key: value * factor for key, value in table.items()}


def _added(one: dict, other: dict) -> dict:
    return {key: one.get(key, 0.0) + other.get(key, 0.0) for key in one | other}

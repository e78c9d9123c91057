"""Times the candidates of a search, on the machine as it really is."""

from __future__ import annotations

from math import inf

import numpy as np

from emu.machine.model import Machine
from emu.numerics.precision import Precision
from emu.schedule.schedule import Schedule
from emu.timing.conditions import Conditions
from emu.timing.costs import Costs
from emu.timing.pricing import price
from emu.timing.timeline import play


def survivable(conditions: Conditions) -> Conditions:
    """Without the faults that no choice of algorithm escapes, and those that take no time."""
    kept = conditions.fork()
    kept.faults = [p for p in kept.faults if not p.fatal and p.fault.kind != "corrupt"]
    return kept


def calls_to_judge(conditions: Conditions, repeats: int) -> int:
    """One, unless the calls that follow one another would take different times."""
    settings = conditions.machine.settings
    passing = any(p.start > conditions.now or p.stop < inf or p.fault.at_call for p in conditions.faults)
    return repeats if settings.jitter or settings.variation_period or passing else 1


def median_time(costs: Costs, conditions: Conditions, calls: int) -> float:
    """Of that many calls in a row, as a result's `time_s` is. Infinite if one of them never ends."""
    conditions, times = conditions.fork(), []
    for _ in range(calls):
        timeline = play(costs, conditions)
        if timeline.stopped_by or not timeline.finished:
            return inf
        times.append(timeline.seconds)
    times.sort()
    return (times[(calls - 1) // 2] + times[calls // 2]) / 2


def least_time(costs: Costs) -> float:
    """A lower bound on this schedule's time: that of its busiest core or link."""
    capacity = costs.machine.capacity
    links = (costs.link_load() / capacity).max(initial=0)
    return float(max(costs.core_load().max(), links))


class HopelessError(Exception):
    """A candidate of so many operations cannot reach the time that it has to beat."""

    def __init__(self, operations: int) -> None:
        self.operations = operations


def give_up_early(
    schedule: Schedule, machine: Machine, precision: Precision, payload: np.ndarray, beat: float
) -> None:
    """If its delays or the network alone take too long. To follow its data through caches costs far more."""
    if beat == inf or not machine.inside.caches or machine.message_time:  # that table asks where data lies
        return
    costs, links = price(schedule, machine, precision, payload, with_work=False), slice(machine.network_links)
    network = (costs.link_load()[links] / machine.capacity[links]).max(initial=0)
    if max(costs.core_load().max(), network) > beat:
        raise HopelessError(len(schedule))

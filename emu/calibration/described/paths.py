"""A critical path on a described machine, as counts that the machine's figures price.

A delay adds to the path in proportion. A copy or a message does not: it takes as long as the fullest resource
on its route needs. So a few of them are sampled, each with the bytes that it needs of every rate.
"""

from __future__ import annotations

import numpy as np

from emu.calibration.described.figures import Figures
from emu.calibration.described.loads import fullness
from emu.calibration.described.prices import SAMPLES, Paths, Prices
from emu.calibration.paths import on_knots
from emu.scenario.software import size_for_passes
from emu.schedule.schedule import LOAD
from emu.timing.costs import Costs
from emu.timing.events import ENDED, GIVE, MOVED, STARTED, TRANSMIT, WORKED
from emu.timing.locality import EIGHTHS
from emu.timing.timeline import Timeline
from emu.timing.waits import walk


def path_of(timeline: Timeline, model: Prices) -> np.ndarray:
    """A table of one path, for a call that was timed on this model."""
    costs, when, figures = timeline.costs, timeline.when, model.figures
    schedule, machine, goal, protocol = (
        costs.schedule,
        costs.machine,
        costs.schedule.goal,
        costs.delays.tariff.protocol,
    )
    table = Paths.empty(figures)
    path, (worked, sent, arrived, _) = Paths(table, figures), walk(timeline)
    path.scale[:], path.software[:] = 1, len(figures.collectives)
    if goal.collective.name in figures.collectives and not goal.is_message:
        path.software[:] = own = figures.collectives.index(goal.collective.name)
        size = max(size_for_passes(goal, costs.precision.item_bytes * schedule.fill), 1)
        knots = np.log(figures.passes_sizes[own])
        path.passes[0, figures.at[figures.passes_of(goal.collective.name, schedule.writer)]] = [
            np.interp(np.log(size), knots, unit) for unit in np.eye(len(knots))
        ]
        path.passes[0, figures.at[f"{goal.collective.name}.one_node_factor"]] = schedule.layout.nodes == 1

    entered, sends = schedule.kind[worked] == LOAD, costs.role[worked] == TRANSMIT
    gives, copies = costs.role[worked] == GIVE, costs.delays.copies()[worked]
    path.calls[:] = entered.sum() * (protocol.launch if protocol else 1)
    path.messages[:], path.copies[:] = sends.sum(), copies.sum() * ("copy_overhead" not in model.absent)
    signals = arrived[~schedule.crosses[arrived]] if protocol else worked[gives]
    path.syncs[:] = _signals_by_level(costs, signals, figures) * (protocol.hop if protocol else 1)

    flown = np.searchsorted(schedule.network_sends, arrived[schedule.crosses[arrived]])
    path.flights[:] = on_knots(costs.payload[flown])
    path.protocol_latency[:] = len(flown) * (protocol.flight * machine.settings.handshake if protocol else 0)
    in_flight = timeline.latency[flown].sum() / costs.delays.tariff.latency_factor
    on_wires = in_flight - path.protocol_latency - path.flights @ model.excess
    path.hops[:] = (
        np.maximum(on_wires / model["latency"], len(flown)) if machine.settings.fabric else len(flown)
    )

    fixed = entered * costs.delays.tariff.call_overhead + sends * machine.message_overhead[0]
    fixed += gives * costs.seconds[worked] + copies * (machine.settings.copy_overhead or 0)
    took = np.maximum(when[worked, WORKED] - when[worked, STARTED] - fixed, 0)
    path.loads[0, 0] = _work_loads(timeline, worked, took, model) / np.exp(path.passes @ np.log(model.values))

    messages, took = np.searchsorted(schedule.network_sends, sent), when[sent, ENDED] - when[sent, MOVED]
    gap = machine.settings.message_gap or 0
    in_gaps = took * gap * machine.settings.bandwidth[0] / np.maximum(costs.link_bytes[messages], 1e-9)
    path.gaps[:] = in_gaps.sum() / (gap or 1)
    if (seconds := (took - in_gaps).sum()) > 0:
        picked = _sample(took - in_gaps)
        moments = when[sent[picked], ENDED] - took[picked] / 2
        needs = _needs(
            timeline, costs.pair[messages[picked]], moments, timeline.held_by[sent[picked], 1], model
        )
        path.loads[0, 1] = _lasting(needs, seconds, model)
    return table


def _signals_by_level(costs: Costs, ops: np.ndarray, figures: Figures) -> np.ndarray:
    """How many of these signals each of `figures.syncs` prices."""
    schedule = costs.schedule
    ops = ops[schedule.peer[ops] != schedule.rank[ops]]
    which = np.full(len(ops), len(figures.synced_levels))
    for at, level in reversed(list(enumerate(figures.synced_levels))):
        part = schedule.layout.part_of(level.name)
        which[part[schedule.rank[ops]] != part[schedule.peer[ops]]] = at
    return np.bincount(which, minlength=len(figures.syncs))


def _work_loads(timeline: Timeline, ops: np.ndarray, took: np.ndarray, model: Prices) -> np.ndarray:
    costs, caches = timeline.costs, len(timeline.costs.machine.inside.caches)
    needs = np.zeros((SAMPLES, len(model.figures.rates) + 1))
    if not took.sum() > 0:
        return needs
    picked = _sample(took)
    ops, flows = ops[picked], costs.work_flow[ops[picked]]
    if not costs.memory[ops].all():  # where cores cannot fill their memory, the timer makes no flows
        needs[:, 0] = 1
        return _lasting(needs, took.sum(), model)
    needs = _needs(
        timeline, flows, timeline.when[ops, WORKED] - took[picked] / 2, timeline.held_by[ops, 0], model
    )
    if caches:  # a core's time is spent on each cache's share of the bytes, and on the rest
        served = costs.work_keys[flows - len(costs.message_keys), -caches:] / (2 * EIGHTHS)
        shares = np.column_stack((1 - served.sum(axis=1), served))
        on_core = needs[:, :1] / model.values[0]
        needs[:, : 1 + caches] = (
            on_core * shares / (shares / model.values[: 1 + caches]).sum(axis=1, keepdims=True)
        )
    return _lasting(needs, took.sum(), model)


def _sample(seconds: np.ndarray) -> np.ndarray:
    """Operations that each stand for an equal share of these seconds."""
    reached = np.cumsum(seconds)
    # A schedule repeats itself, so even steps could fall on the same kind of operation every time.
    steps = np.arange(SAMPLES)
    return np.searchsorted(reached, reached[-1] * (steps + (0.5 + steps * 0.618) % 1) / SAMPLES)


def _needs(
    timeline: Timeline, flows: np.ndarray, moments: np.ndarray, held_by: np.ndarray, model: Prices
) -> np.ndarray:
    """The bytes that one second of each flow needs of each rate."""
    machine, names = timeline.costs.machine, [rate.name for rate in model.figures.rates]
    full = fullness(timeline, flows, moments)
    full[np.flatnonzero(held_by >= 0), held_by[held_by >= 0]] = 1
    needs = np.zeros((len(flows), len(names) + 1))
    for key, share in zip(machine.keys, full.T, strict=True):
        # A fabric's inner links follow `bandwidth`, unless they have a rate of their own.
        if key.startswith("fabric.") and not getattr(machine.settings.fabric, key.partition(".")[2], None):
            key = "bandwidth"
        column, rate = (names.index(key), model[key]) if key in names else (-1, 1.0)
        needs[:, column] = np.maximum(needs[:, column], share * rate)
    return needs


def _lasting(needs: np.ndarray, seconds: float, model: Prices) -> np.ndarray:
    return needs * (seconds / SAMPLES / np.maximum(model.slowest(needs), 1e-30))[:, None]

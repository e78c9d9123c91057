"""The time that no algorithm can beat."""

from __future__ import annotations

import numpy as np

from emu.machine.fabric import Cut
from emu.machine.model import Machine
from emu.scenario.call_spec import CallSpec
from emu.schedule.collectives import Goal


def lower_bound(spec: CallSpec, machine: Machine, uses_switches: bool = False) -> float:
    """For a call of all the machine's ranks, from the bytes that must cross its narrowest cut."""
    goal, precision = spec.goal, spec.precision
    if not goal.count:
        return 0.0
    wire = float(precision.wire_bytes(goal.count)) / goal.count  # bytes for an element between nodes
    if not (all_reduce := goal.collective.reduces and goal.collective.after == "all"):
        wire = min(wire, precision.wire_item_bytes)  # blocks are cut otherwise than the whole
    # Where switches add and copy, a part need only send and receive its own share: it relays nothing.
    relays = not (uses_switches or machine.settings.switches_reduce)
    relays_inside = relays and not any(level.switch_reduces for level in machine.inside.levels)
    relays = relays_inside if machine.layout.parts.nodes_per_switch > 1 else relays
    seconds = [wire * _crossing(goal, cut, relays) for cut in machine.cuts_between_nodes()]
    encoded = precision.wire_across != "node" or machine.layout.nodes > 1
    uses_nics = machine.layout.nodes > (1 if uses_switches else machine.layout.parts.nodes_per_switch)
    inside = min(wire, precision.work_bytes) if encoded else precision.work_bytes
    seconds += [inside * _crossing(goal, cut, relays_inside) for cut in machine.cuts_inside(uses_nics)]
    if all_reduce and relays and machine.layout.parts.nodes_per_switch == 1:
        seconds.append(wire * goal.count / machine.fabric.best_rate())
    return max(seconds)


def _crossing(goal: Goal, cut: Cut, relays: bool) -> float:
    """The seconds that the cut needs if an element is one byte."""
    parts = np.flatnonzero(np.bincount(cut.part_of))
    if len(parts) < 2:
        return 0.0
    must = goal.crossing(cut.part_of)
    return float(
        max(
            max((elements[parts] / rates[parts]).max(), relays * must.total / rates[parts].sum())
            for elements, rates in ((must.leaving, cut.leaving), (must.entering, cut.entering))
        )
    )

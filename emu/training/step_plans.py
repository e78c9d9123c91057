"""Plans the collectives of a training's step, before any of it is played."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from emu.common.host import available_memory
from emu.common.progress import doing
from emu.common.units import show_size
from emu.errors import CapacityError
from emu.planning.choosing import context_for, make_plan
from emu.planning.plan import Plan
from emu.planning.planner import Planner
from emu.scenario.call_spec import CallSpec
from emu.schedule.recording import usual_operations
from emu.timing.conditions import Conditions
from emu.training.folding import folded_alike, stand_ins

_BYTES_AN_OPERATION = 400  # in the timer's tables as they grow, and in the plans


class StepPlanner(Planner):
    """Keeps the plan of each call, however large, since every layer and every step asks for it again."""

    def __init__(self, calls: list[CallSpec], at_once: bool, conditions: Conditions, folds: bool) -> None:
        """If it `folds`, one node may play for all that are alike. All calls may be under way `at_once`."""
        super().__init__()
        self.stand_in: np.ndarray = np.arange(conditions.machine.layout.ranks)  # for each rank
        self._known: dict[CallSpec, Plan] = {}
        settled = {spec: _settled(spec, conditions) for spec in dict.fromkeys(calls)}
        if folds and settled and (plans := folded_alike(list(settled.values()), conditions)):
            self.stand_in, self._known = stand_ins(plans[0]), dict(zip(settled, plans, strict=True))
            _check_memory([len(self._known[spec].schedule) for spec in (calls if at_once else settled)])
            return
        operations = {spec: _operations(each, conditions) for spec, each in settled.items()}
        _check_memory([operations[spec] for spec in (calls if at_once else settled)])
        if conditions.steady:  # otherwise a tuner chooses again as the rates change
            self._known = {spec: make_plan(each, conditions, proved=False) for spec, each in settled.items()}

    def plan(self, spec: CallSpec, conditions: Conditions, **options: Any) -> Plan:
        return self._known.get(spec) or super().plan(spec, conditions, **options)


def _settled(spec: CallSpec, conditions: Conditions) -> CallSpec:
    doing(f"the plans of a step, at {spec.collective.name}")
    return replace(
        spec, algorithm=spec.algorithm.settled(spec.algorithm.choose(context_for(spec, conditions)))
    )


def _operations(settled: CallSpec, conditions: Conditions) -> int:
    write = settled.algorithm.choose(context_for(settled, conditions)).write
    return usual_operations(write, conditions.machine.layout, settled.goal)


def _check_memory(operations: list[int]) -> None:
    needed, available = sum(operations) * _BYTES_AN_OPERATION, available_memory()
    if needed > available:
        raise CapacityError(
            f"the calls of a step have {sum(operations):,} operations, which need about {show_size(needed)} "
            f"of memory, and there is {show_size(available)}. One node can stand for the others only if all "
            "ranks have equal shares of train.batch_size and the network is alike from each. Otherwise use "
            "fewer ranks, a larger train.bucket_size, or an algorithm with fewer messages."
        )

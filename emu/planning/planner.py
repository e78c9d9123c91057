"""The one cache of plans."""

from __future__ import annotations

from collections.abc import Hashable
from weakref import WeakValueDictionary

from emu.common.progress import showing_progress
from emu.planning.choosing import make_plan
from emu.planning.plan import Plan
from emu.scenario.call_spec import CallSpec
from emu.timing.conditions import Conditions

_KEPT_PLANS, _KEPT_OPERATIONS = 512, 500_000


class Planner:
    """Gives the same Plan again for as long as nothing that it depends on has changed."""

    def __init__(self) -> None:
        # A plan that someone still holds is always found: error feedback's remainders belong to it.
        self._plans: WeakValueDictionary[Hashable, Plan] = WeakValueDictionary()
        self._recent: dict[Plan, None] = {}
        self._operations = 0
        self._edition = 0

    def plan(
        self,
        spec: CallSpec,
        conditions: Conditions,
        *,
        proved: bool,
        folds: bool = False,
        shown: bool = False,
        extends: bool = False,
    ) -> Plan:
        """`conditions` are those of the moment at which the call's ranks come to it, before any enters."""
        algorithm, keeps_first = spec.algorithm, spec.precision.wire.error_feedback
        follows = algorithm.tunes and not conditions.steady and not keeps_first
        outlook = _outlook(conditions) if follows else None
        edition = None if keeps_first or algorithm.built_in else self._edition
        key = (spec, conditions.machine, conditions.seed, proved, folds, shown, extends, outlook, edition)
        plan = self._plans.get(key)
        if plan is None:
            with showing_progress(algorithm.label):  # for a `Cluster`, whose calls are in no sweep
                plan = make_plan(spec, conditions, proved=proved, folds=folds, shown=shown, extends=extends)
            self._plans[key] = plan
        self._keep(plan)
        return plan

    def reread_users_algorithms(self) -> None:
        """Plan with them anew from here on: they may read variables that have changed."""
        self._edition += 1

    def _keep(self, plan: Plan) -> None:
        if plan in self._recent:
            del self._recent[plan]
        else:
            self._operations += len(plan.schedule)
        while self._recent and (len(self._recent) >= _KEPT_PLANS or self._operations > _KEPT_OPERATIONS):
            oldest = next(iter(self._recent))
            del self._recent[oldest]
            self._operations -= len(oldest.schedule)
        self._recent[plan] = None


def _outlook(conditions: Conditions) -> Hashable:
    """The rates of the links and the speeds of the cores: when these change, a tuner chooses again."""
    return conditions.upcoming().tobytes(), tuple(conditions.speeds(conditions.now).items())

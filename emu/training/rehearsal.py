"""Plays the ranks' roles through the ledger that times real jobs, with no processes and no values."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from emu.common.progress import doing
from emu.errors import CapacityError
from emu.ledger.accounts import Hold
from emu.ledger.calls import Calls, Entry, receive
from emu.ledger.failures import blocking_fault, fault_error
from emu.ledger.ledger import Ledger
from emu.ledger.records import Communicator, Compute, Finding, Finish, Form, Pattern
from emu.planning.planner import Planner
from emu.scenario.collectives import CallTables
from emu.timing.conditions import Conditions
from emu.training.recipe import Recipe
from emu.training.roles import (
    ALL_GATHER,
    ALLREDUCE,
    COLLECT,
    RECEIVE,
    REDUCE_SCATTER,
    SEND,
    Action,
    Loader,
    Role,
)
from emu.training.step_plans import StepPlanner

CLOCK, COMPUTE, COMMUNICATION, LOADING = range(4)
MAX_ACTIONS = 5_000_000
_COLLECTIVES = (ALLREDUCE, ALL_GATHER, REDUCE_SCATTER)
_WORLD, _SITE = Communicator(), "a training step"


@dataclass(frozen=True)
class Rehearsal:
    marks: np.ndarray  # by step, rank and the columns above: the seconds up to the end of that step
    leader: int  # the first rank that has the first layer
    network_bytes: int  # of one step
    warnings: list[str]
    ledger: Ledger

    @property
    def per_step(self) -> np.ndarray:
        """By rank and column, over the later half of the steps, when the ranks have found their rhythm."""
        later = max(len(self.marks) // 2, 1)
        return (self.marks[-1] - self.marks[max(len(self.marks) - 1 - later, 0)]) / later

    @property
    def step_time(self) -> float:
        return float(self.per_step[self.leader, CLOCK])


def rehearse(
    roles: list[Role],
    recipe: Recipe,
    conditions: Conditions,
    steps: int,
    tables: CallTables | None = None,
    keep: bool = False,
    folds: bool = False,
) -> Rehearsal:
    """If it `folds`, one node may play for all that are alike."""
    tables = tables or CallTables({})
    first = roles[0]
    folds = folds and all((role.actions, role.loading) == (first.actions, first.loading) for role in roles)
    if not folds:  # before the plans take their time and memory
        _check_actions(roles, steps)
    planner = _planner(first, recipe, conditions, tables, folds)
    playing = set(planner.stand_in.tolist())
    _check_actions([roles[rank] for rank in playing], steps)
    player = _Player(roles, recipe, conditions, steps, tables, keep, planner)
    ledger = player.ledger
    for rank, role in enumerate(roles):
        player.begin(rank, 0 if role.actions and rank in playing else steps, 0.0)
    ledger.run()
    if planted := (ledger.unfinished or ledger.struck) and blocking_fault(conditions, ledger.timer.now):
        raise fault_error(ledger, planted)
    assert not ledger.unfinished
    leader = next(rank for rank, role in enumerate(roles) if 0 in role.layers)
    marks = player.marks[:, planner.stand_in]
    return Rehearsal(marks, leader, player.network_bytes // steps, list(ledger.calls.warnings), ledger)


def _check_actions(playing: list[Role], steps: int) -> None:
    if steps * sum(len(role.actions) for role in playing) > MAX_ACTIONS:
        raise CapacityError(
            f"{steps:,} steps on {len(playing):,} ranks are past the limit of {MAX_ACTIONS:,} actions. "
            "Lower train.micro_batches; or train.epochs, since faults and jitter need every step played."
        )


def _planner(
    role: Role, recipe: Recipe, conditions: Conditions, tables: CallTables, folds: bool
) -> StepPlanner:
    """Every rank makes the same collectives."""
    calls = Calls(Planner(), tables, conditions, proved=False)
    actions = [action for action in role.actions if action.kind in _COLLECTIVES]
    specs = [calls.spec(_form(action, recipe), None) for action in actions]
    return StepPlanner(specs, any(action.kind == ALLREDUCE for action in actions), conditions, folds)


def _form(action: Action, recipe: Recipe) -> Form:
    form = Form(action.kind, _WORLD, recipe.storage, recipe.item_bytes, action.values)
    return form._replace(op="sum") if action.kind in (ALLREDUCE, REDUCE_SCATTER) else form


class _Player:
    """Tells the ledger what a real rank would report."""

    def __init__(
        self,
        roles: list[Role],
        recipe: Recipe,
        conditions: Conditions,
        steps: int,
        tables: CallTables,
        keep: bool,
        planner: Planner,
    ) -> None:
        self._roles = roles
        self._form = cache(partial(_form, recipe=recipe))
        self._loaders = [Loader(role) for role in roles]
        self._calls = Calls(planner, tables, conditions, proved=False)
        self.ledger = Ledger(self._calls, conditions, self._end, self._count, keep)
        self.marks = np.zeros((steps, len(roles), 4))
        self.network_bytes = 0

    def begin(self, rank: int, step: int, now: float) -> None:
        note, started = self.ledger.note, list[tuple[Action, Entry]]()
        if step == len(self.marks):
            note(rank, Finish(0, None, None, 0, now, 0.0))
            return
        note(rank, Compute(self._loaders[rank].take(now)))
        for action in self._roles[rank].actions:
            if action.kind in (*_COLLECTIVES, SEND):
                started.append((action, self._enter(rank, action)))
            elif action.kind == RECEIVE:
                note(rank, Hold([self._enter(rank, action)]))
            elif action.kind == COLLECT:
                for _, entry in action.take_awaited(started):
                    note(rank, Hold([entry]))
            else:
                note(rank, Compute(action.seconds))
        note(rank, Hold((), ticket=step, timeout=0.0))

    def _end(self, rank: int, step: int, finding: Finding | bool) -> None:
        assert isinstance(finding, Finding)
        account, stalled = self.ledger.accounts[rank], self._loaders[rank].stalled
        self.marks[step, rank] = finding.now, account.compute - stalled, account.communication, stalled
        self.begin(rank, step + 1, finding.now)

    def _enter(self, rank: int, action: Action) -> Entry:
        form = self._form(action)
        if action.kind == RECEIVE:
            entry = receive(rank, Pattern(_WORLD, action.peer, 0), _SITE)
        else:
            if action.kind == SEND:
                form = form._replace(source=rank, target=action.peer)
            entry = self._calls.enter(Entry(rank, form, _SITE))
        self.ledger.note(rank, entry)
        return entry

    def _count(self, entry: Entry, time: float) -> None:
        call = entry.call
        assert call and call.plan
        if entry is call.entries[0]:
            self.network_bytes += int(call.plan.costs.network_traffic[1] * call.plan.schedule.copies)
            doing(f"a training, at {call}")
